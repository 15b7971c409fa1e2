"""Clusters that need only an `rpc_url`."""

from typing import Any

_COMMON = {"family": "solana", "block_seconds": 13, "max_head_age_seconds": 60}

SOLANA_PRESETS: dict[str, dict[str, Any]] = {
    "solana": {
        **_COMMON,
        "title": "Solana",
        "livemode": True,
        "genesis_hash": "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d",
        "explorer_tx_url": "https://explorer.solana.com/tx/",
        "tokens": {
            "USDC": {"mint": "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v", "decimals": 6},
            "USDT": {"mint": "Es9vMFrzaCERmJfrF4H2FYD4KCoNkY11McCe8BenwNYB", "decimals": 6},
        },
    },
    # It has no explorer, as those name the cluster after the signature in their links.
    "solana-devnet": {
        **_COMMON,
        "title": "Solana devnet",
        "livemode": False,
        "genesis_hash": "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG",
        "tokens": {"USDC": {"mint": "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU", "decimals": 6}},
    },
}

PUBLIC_RPC_URLS = {
    "solana": ["https://api.mainnet-beta.solana.com"],
    "solana-devnet": ["https://api.devnet.solana.com"],
}
