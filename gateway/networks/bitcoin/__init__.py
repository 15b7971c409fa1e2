"""Bitcoin and the chains that follow it."""
