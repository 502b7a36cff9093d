"""The side that faces the clients: admitting a request, and joining its sockets to a relay."""
