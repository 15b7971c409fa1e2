"""Reads users' XML safely."""
