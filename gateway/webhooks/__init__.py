"""Endpoints, signing and delivery."""
