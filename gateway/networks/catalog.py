"""The configured networks."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.errors import Invalid
from gateway.networks.bitcoin.network import BITCOIN_PRESETS, BitcoinNetwork
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.evm.presets import EVM_PRESETS
from gateway.networks.network import Network

FAMILIES: dict[str, Callable[[str, Mapping[str, Any]], Network]] = {
    EvmNetwork.family: EvmNetwork.from_section,
    BitcoinNetwork.family: BitcoinNetwork.from_section,
}
PRESETS = {**EVM_PRESETS, **BITCOIN_PRESETS}


class Catalog(Mapping[str, Network]):
    def __init__(self, sections: Mapping[str, Mapping[str, Any]]) -> None:
        self._networks = {name: _build(name, section) for name, section in sections.items()}
        # An amount priced in an asset has to be payable on each network that has the asset.
        self.asset_decimals: dict[str, int] = {}
        names: dict[str, str] = {}
        for network in self._networks.values():
            # Each payment there would count twice.
            if (twin := names.setdefault(network.chain_key, network.name)) != network.name:
                raise Invalid(f"networks.{network.name}", f"is the same chain as {twin}")
            for symbol, asset in network.assets.items():
                if symbol in FIAT_DECIMALS:
                    raise Invalid(f"networks.{network.name}", f"{symbol} is a currency's code")
                fewest = self.asset_decimals.get(symbol, asset.decimals)
                self.asset_decimals[symbol] = min(fewest, asset.decimals)

    def __getitem__(self, name: str) -> Network:
        return self._networks[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._networks)

    def __len__(self) -> int:
        return len(self._networks)

    def named(self, text: str) -> Network:
        """The network that a person or a program asked for."""
        if network := self._networks.get(text.strip().lower()):
            return network
        raise Invalid("network", f"must be one of: {', '.join(self) or 'none is configured'}")


def _build(name: str, section: Mapping[str, Any]) -> Network:
    where = f"networks.{name}"
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
        raise Invalid(where, "a name has only lower-case letters, digits and hyphens")
    section = dict(section)
    preset = PRESETS.get(str(section.get("preset", name)).strip().lower())
    if preset is None and ("preset" in section or "family" not in section):
        raise Invalid(where, f"needs a family, or a preset out of: {', '.join(PRESETS)}")
    section.pop("preset", None)
    section = _over(preset or {}, section)
    family = FAMILIES.get(str(section["family"]).strip().lower())
    if family is None:
        raise Invalid(f"{where}.family", f"must be one of: {', '.join(FAMILIES)}")
    return family(name, section)


def _over(preset: Mapping[str, Any], section: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged, so that adding a token keeps the preset's."""
    merged = dict(preset)
    for key, value in section.items():
        key = next((known for known in preset if known.lower() == key.lower()), key)
        are_tables = isinstance(value, dict) and isinstance(preset.get(key), dict)
        merged[key] = _over(preset[key], value) if are_tables else value
    return merged
