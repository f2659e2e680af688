"""The HTTP server: the application, its routes, tokens and TLS."""
