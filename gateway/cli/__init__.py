"""The tillwatch command."""
