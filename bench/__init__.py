"""Benchmarks and chaos runs. Each aims only at servers that it starts itself. Linux only."""
