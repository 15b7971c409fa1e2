"""The chains of the Tron family, and their presets."""

from typing import Any, NamedTuple


class Chain(NamedTuple):
    title: str
    first_block_id: str
    usdt: str


CHAINS = {
    "tron": Chain(
        "Tron",
        "00000000000000001ebf88508a03865c71d452e25f4d51194196a1d22b6653dc",
        "TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6t",
    ),
    "tron-nile": Chain(
        "Tron Nile",
        "0000000000000000d698d4192c56cb6be724a558448e2684802de4d6cd8690dc",
        "TXYZopYRdj2D9XRtbG411XZZ3kM5VkAeBf",
    ),
    # The demo's stand-in for a node.
    "tron-dev": Chain("Tron dev", "0" * 16 + "de" * 24, "TUwNh3r9W8M3E1um8HZHMAWnRsfUdtAgaa"),
}
TRONGRID_URLS = {"tron": ["https://api.trongrid.io"], "tron-nile": ["https://nile.trongrid.io"]}
_EXPLORERS = {"tron": "tronscan.org", "tron-nile": "nile.tronscan.org"}

PRESETS: dict[str, dict[str, Any]] = {
    name: {
        "family": "tron",
        "chain": name,
        # Exchanges list the network by that name.
        "title": f"{CHAINS[name].title} (TRC20)",
        "livemode": name == "tron",
        # A block is solidified once 19 producers have built on it, at 3 seconds each.
        "block_seconds": 60,
        "max_head_age_seconds": 60,
        # What an idle poll of TronGrid vouches for is a minute old already.
        "lag_after_seconds": 360,
        "explorer_tx_url": f"https://{explorer}/#/transaction/",
    }
    for name, explorer in _EXPLORERS.items()
}
