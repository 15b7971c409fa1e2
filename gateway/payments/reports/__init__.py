"""How a store's networks, prices and wallets stand."""
