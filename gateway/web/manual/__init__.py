"""The docs and the API reference, as pages."""
