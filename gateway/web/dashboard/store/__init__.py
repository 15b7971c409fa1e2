"""The pages of a store's settings and people."""
