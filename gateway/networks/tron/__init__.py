"""Tron, where payers send TRX or USDT to the merchant's own address."""
