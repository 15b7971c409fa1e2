"""Finds payments by any part of their text. docs/internals.md describes the index."""
