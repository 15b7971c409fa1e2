"""Moves money from the keyless deposit addresses to the cold wallet."""
