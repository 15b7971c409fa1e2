"""Stores, their users, API keys and wallets."""
