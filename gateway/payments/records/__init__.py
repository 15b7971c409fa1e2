"""Reads what is stored about payments."""
