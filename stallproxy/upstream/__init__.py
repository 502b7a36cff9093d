"""The side that faces the providers: connections, rewriting, routing and statistics."""
