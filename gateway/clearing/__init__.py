"""Moves and books money: settlements, sweeps, refunds and payouts."""
