"""The steps of adding a network, for flags and for questions alike. None shows a node's URL."""

import logging
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import click
import tomlkit
from msgspec.structs import replace

from gateway.cli.setup.node_check import examine_nodes
from gateway.cli.setup.wallet import set_wallet
from gateway.core import clock
from gateway.core.errors import Invalid
from gateway.infra.host.settings import Settings
from gateway.infra.host.settings_file import append_to_file, load_settings
from gateway.networks.catalog import NAME, NODE_KEYS, Catalog, listed
from gateway.networks.network import Network
from gateway.networks.node import NodeError
from gateway.roles.configuration import checked_catalog
from gateway.roles.runtime import Runtime, run_with
from gateway.stores.stores import Store

T = TypeVar("T")
NetworkSection = dict[str, Any]


@dataclass
class NetworkSetup:
    config: Path
    settings: Settings
    database_url: str

    def __post_init__(self) -> None:
        # What the parts would log is said in the steps' own words.
        logging.disable(logging.WARNING)

    def run(self, work: Callable[[Runtime], Awaitable[T]]) -> T:
        """Each step has its own loop, so that none is held up by a question."""
        return run_with(self.settings, Catalog(self.settings.networks), self.database_url, work)

    def new_name(self, text: str) -> str:
        if not NAME.fullmatch(name := text.strip().lower()):
            raise Invalid("network", "a name has only letters, digits and hyphens")
        if name in self.settings.networks:
            remedy = f"change its nodes there, and its wallet with: tillwatch wallet {name} WALLET"
            raise Invalid(name, f"is in the settings already; {remedy}")
        return name

    def build(self, name: str, section: NetworkSection) -> Network:
        """Refuses all that a gateway with this section would refuse at its start."""
        networks = self.settings.networks | {name: section}
        return checked_catalog(replace(self.settings, networks=networks))[name]

    def check_nodes(self, name: str, section: NetworkSection) -> None:
        """Each URL has to work. Of those behind "public", one is enough."""
        self.build(name, section)
        rest = {key: value for key, value in section.items() if key not in NODE_KEYS}
        entries = [(key, url) for key in NODE_KEYS for url in listed(section.get(key, []))]
        for number, (key, url) in enumerate(entries, 1):
            self._check_entry(f"Node {number}", self.build(name, rest | {key: url}))

    def _check_entry(self, label: str, network: Network) -> None:
        click.echo(f"  Trying {label.lower()}...")
        states = self.run(lambda runtime: examine_nodes(runtime.database, network))
        if all(isinstance(each, NodeError) for each in states):
            raise Invalid(label, "; ".join(dict.fromkeys(map(str, states))))
        for state in states:
            if isinstance(state, NodeError):
                click.secho(f"  {label}: one of its endpoints fails: {state}", fg="yellow")
                continue
            place = f", at block {state.head.height}" if state.head else ""
            click.echo(f"  {label} is on {network.title}{place}.")
            if missing := ", ".join(state.missing_methods):
                click.secho(f"  It does not offer {missing}; see tillwatch doctor.", fg="yellow")
            age = clock.now() - state.head.time if state.head else timedelta(0)
            if network.max_head_age and age > network.max_head_age:
                warning = f"That block is {age.total_seconds():.0f} seconds old."
                click.secho(f"  {warning} No payment is taken until it catches up.", fg="yellow")

    def save(self, name: str, section: NetworkSection) -> Network:
        def check_again() -> None:
            # Someone may have edited the file while we asked.
            self.settings = load_settings(self.config, os.environ)
            self.build(self.new_name(name), section)

        append_to_file(self.config, tomlkit.dumps({"networks": {name: section}}), check_again)
        self.settings = load_settings(self.config, os.environ)
        click.echo(f"Added {name} to {self.config}.")
        return Catalog(self.settings.networks)[name]

    def save_wallet(
        self, store: Store, network: Network, destination: str, start_index: int = 0
    ) -> None:
        lines = self.run(
            lambda runtime: set_wallet(runtime, store, network, destination, start_index, False)
        )
        click.echo("\n".join(lines))


def require_kind(store: Store, name: str, livemode: bool) -> None:
    if livemode != store.livemode:
        kinds = ("test", "live")
        cause = f"is a {kinds[livemode]} network, and {store.name} a {kinds[store.livemode]} store"
        raise Invalid(name, cause)


def require_same_wallet(store: Store, network: Network, destination: str) -> None:
    """Replacing one cancels open payments, which nobody expects of adding a network."""
    if current := store.replaced_by(network, destination):
        raise Invalid(
            "wallet",
            f"{network.name} shares the store's wallet, {current.destination}; "
            f"to replace that, run afterwards: tillwatch wallet {network.name} WALLET",
        )


def one_or_list(urls: list[str]) -> str | list[str]:
    return urls[0] if len(urls) == 1 else urls


def remind_of_wallet(name: str) -> None:
    click.echo(f"To offer {name} to payers, run: tillwatch wallet {name} WALLET")
