"""The merchant API."""
