"""Durable steps, and the money that moves by them: settlements, sweeps, refunds, payouts."""
