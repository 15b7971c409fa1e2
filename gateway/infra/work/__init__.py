"""The one queue of leased, retried work."""
