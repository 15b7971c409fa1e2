"""The configured networks."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.errors import Invalid
from gateway.networks.families import FAMILIES
from gateway.networks.network import SIMULATED, Network

PRESETS = {name: each for family in FAMILIES.values() for name, each in family.presets.items()}
NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,39}")
# The settings that list a network's nodes, and what "public" adds to each, by preset.
NODE_KEYS = {
    key: {
        preset: urls
        for each in FAMILIES.values()
        for preset, urls in each.public_nodes.get(key, {}).items()
    }
    for family in FAMILIES.values()
    for key in family.public_nodes
}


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
        self._listeners: list[Callable[[Network], None]] = []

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

    def grow_to(self, larger: "Catalog") -> None:
        """Takes over the networks that it lacks. Its own stay, as they are in use."""
        added = {name: network for name, network in larger.items() if name not in self}
        # New dicts, as another task may be half way through the old ones.
        self._networks = self._networks | added
        self.asset_decimals = larger.asset_decimals
        for network in added.values():
            for listener in self._listeners:
                listener(network)

    def on_added(self, listener: Callable[[Network], None]) -> None:
        """It is called before any other task can see the network."""
        self._listeners.append(listener)


def preset_name(name: str, section: Mapping[str, Any]) -> str:
    return str(section.get("preset", name)).strip().lower()


def family_of(name: str, section: Mapping[str, Any]) -> type[Network] | None:
    preset = PRESETS.get(preset_name(name, section), {})
    return FAMILIES.get(str(section.get("family", preset.get("family"))).strip().lower())


def listed(urls: object) -> list[Any]:
    """A setting that holds one node or several."""
    return list(urls) if isinstance(urls, list | tuple) else [urls]


def _build(name: str, section: Mapping[str, Any]) -> Network:
    where = f"networks.{name}"
    if name == SIMULATED:
        raise Invalid(f"networks.{name}", "that name is taken. Choose another")
    if not NAME.fullmatch(name):
        raise Invalid(where, "a name has only lower-case letters, digits and hyphens")
    preset = PRESETS.get(preset_name(name, section))
    if preset is None and ("preset" in section or "family" not in section):
        raise Invalid(where, f"needs a family, or a preset out of: {', '.join(PRESETS)}")
    section = _with_public_nodes(name, section)
    section.pop("preset", None)
    section = _over(preset or {}, section)
    family = FAMILIES.get(str(section["family"]).strip().lower())
    if family is None:
        raise Invalid(f"{where}.family", f"must be one of: {', '.join(FAMILIES)}")
    return family.from_section(name, section)


def _with_public_nodes(name: str, section: Mapping[str, Any]) -> dict[str, Any]:
    """Puts the preset's endpoints in the place of "public", in the setting that is theirs."""
    section, preset = dict(section), preset_name(name, section)
    for key in NODE_KEYS:
        entries = listed(section.get(key, []))
        own = [each for each in entries if str(each).strip().lower() != "public"]
        if own == entries:
            continue
        theirs = next((each for each in NODE_KEYS if preset in NODE_KEYS[each]), None)
        if theirs is None:
            raise Invalid(f"networks.{name}.{key}", "this network has no known public endpoint")
        section[key] = own
        others = listed(section.get(theirs, []))
        # The same node twice would be its own second opinion.
        known = [str(each).strip().rstrip("/") for each in others]
        public = [url for url in NODE_KEYS[theirs][preset] if url not in known]
        place = [each in own for each in entries].index(False) if theirs == key else len(others)
        section[theirs] = [*others[:place], *public, *others[place:]]
    return section


def _over(preset: Mapping[str, Any], section: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged, so that adding a token keeps the preset's."""
    merged = dict(preset)
    for key, value in section.items():
        key = next((known for known in preset if known.lower() == key.lower()), key)
        are_tables = isinstance(value, dict) and isinstance(preset.get(key), dict)
        merged[key] = _over(preset[key], value) if are_tables else value
    return merged
