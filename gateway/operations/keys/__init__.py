"""Rotating the keys."""
