"""The pages of balances, wallets and payouts."""
