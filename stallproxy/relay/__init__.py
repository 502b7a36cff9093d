"""One client request, from its first attempt to its last byte, with no I/O.

Sockets and one timer call a `Relay` with the time, and it calls its `IO` back. Start at `relay.py`.

- An *attempt* is one request to an upstream, and a *route* is an upstream that it may go to.
- The *leader* is the attempt whose frames go to the client. A *backup* runs beside a silent leader.
- The *reply* is what the client is sent. Frames that are in the *hold* have not gone out yet.
- A *seam* is the way in which another attempt could be joined on to what the client has seen.
- An *ending* says how an attempt ended, and names its *fault* if it had one.

The objects that every read touches have `__slots__`. With hundreds of streams they are seldom in
the CPU's cache, and slots save a tenth of the cost of an event.
"""
