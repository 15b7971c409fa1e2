"""Puts the long-running processes together: web, worker, and the supervisor of `serve`."""
