"""Takes money out of the gas and hot wallets: to the cold wallet, or to their successors."""
