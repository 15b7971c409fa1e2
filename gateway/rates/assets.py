"""The assets whose symbols mean the same at every source. Anyone can reuse another ticker."""

COINGECKO_IDS = {
    "BTC": "bitcoin",
    "LTC": "litecoin",
    "ETH": "ethereum",
    "POL": "polygon-ecosystem-token",
    "BNB": "binancecoin",
    "TRX": "tron",
    "SOL": "solana",
    "USDC": "usd-coin",
    "USDT": "tether",
}
KNOWN_ASSETS = frozenset(COINGECKO_IDS)
DOLLAR_COINS = frozenset({"USDC", "USDT"})
