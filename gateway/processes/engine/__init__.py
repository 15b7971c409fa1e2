"""Moves an instance's tokens through its diagram."""
