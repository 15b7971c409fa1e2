"""The source for EVM networks."""
