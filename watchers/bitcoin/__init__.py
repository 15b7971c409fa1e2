"""The sources for the Bitcoin family."""
