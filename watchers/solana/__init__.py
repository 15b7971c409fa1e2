"""Follows the merchants' wallets on Solana and their token accounts, and never blocks."""
