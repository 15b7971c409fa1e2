"""Watches Lightning invoices, by asking the wallets that made them."""
