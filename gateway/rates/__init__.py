"""Prices: where they come from, and what they were at a given time."""
