"""The HTTP server, and what a request passes before the application."""
