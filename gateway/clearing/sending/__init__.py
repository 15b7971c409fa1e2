"""Transactions that the gateway sends or waits for, and the wallets that sign them."""
