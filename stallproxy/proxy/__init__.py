"""The sockets: aiohttp's server and client, and one exchange between them."""
