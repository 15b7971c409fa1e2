"""Ethereum and the chains that follow it."""
