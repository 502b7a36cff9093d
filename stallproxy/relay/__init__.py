"""The watchdog's rules. No I/O: bytes and the time are passed in."""
