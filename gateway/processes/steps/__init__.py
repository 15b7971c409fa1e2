"""Automated steps. Each run of one is a flow on the clearing engine."""
