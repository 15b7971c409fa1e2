"""Solana, where payers pay the merchant's own wallet."""
