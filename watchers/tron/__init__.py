"""The feeds of Tron."""
