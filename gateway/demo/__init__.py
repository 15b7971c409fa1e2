"""The real gateway on local dev chains, with a sample shop."""
