"""The `network add` command."""

import asyncio
import sys
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gateway.cli.setup import network_questions as questions
from gateway.cli.setup.network_setup import (
    NetworkSection,
    NetworkSetup,
    one_or_list,
    remind_of_wallet,
    require_kind,
    require_same_wallet,
)
from gateway.cli.setup.wallet import (
    all_stores,
    confirm_first_address,
    read_wallet,
    text_or_file,
    the_store,
)
from gateway.core.errors import Invalid, SetupError
from gateway.infra.db.cluster import database_url
from gateway.networks.catalog import NODE_KEYS, family_of
from gateway.networks.set_up import flag_of
from gateway.roles.configuration import configure


@dataclass(frozen=True)
class NetworkOptions:
    rpc_url: tuple[str, ...]
    assignments: tuple[str, ...]
    check: bool
    wallet: str | None
    first_address: str | None
    start_index: int
    store: str | None
    kinds: Mapping[str, str] = field(default_factory=dict)
    # By setting, the flags that the families add.
    nodes: Mapping[str, tuple[str, ...] | Path | str] = field(default_factory=dict)


def run_network_add(config: Path | None, name: str | None, options: NetworkOptions) -> None:
    if config is None:
        variable = "TILLWATCH_NETWORKS__NAME__RPC_URL"
        raise SetupError(f"The settings are in the environment. Set {variable} there, and restart.")
    section = _section_of(options)
    family = family_of(name.strip().lower(), section) if name else None
    needs_none = family and not family.needs_node and (options.wallet or not sys.stdin.isatty())
    has_nodes = bool(section.keys() & NODE_KEYS or needs_none)
    # With flags alone, nothing may wait for an answer.
    if (has_nodes or section or options.wallet or not sys.stdin.isatty()) and not name:
        raise SetupError("Name the network: tillwatch network add NAME --rpc-url URL")
    if not has_nodes and (options.wallet or not options.check or not sys.stdin.isatty()):
        flags = " or ".join(map(flag_of, NODE_KEYS))
        raise SetupError(f'{flags} is required. It may be "public".')

    settings, _ = configure(config, "network")
    with database_url(settings) as url:
        setup = NetworkSetup(config, settings, url)
        if name and has_nodes:
            _add(setup, setup.new_name(name), section, options)
            return
        store = the_store(setup.run(all_stores), options.store)
        if name:
            name = setup.new_name(name)
            questions.check_choice(setup, store, name, section)
            questions.ask_about_network(setup, store, name, section)
        elif choice := questions.ask_which_network(setup, store):
            questions.ask_about_network(setup, store, *choice)


def _add(setup: NetworkSetup, name: str, section: NetworkSection, options: NetworkOptions) -> None:
    """Everything is checked before anything is changed."""
    network, wallet = setup.build(name, section), None
    if options.wallet is not None:
        store = the_store(setup.run(all_stores), options.store)
        require_kind(store, name, network.livemode)
        destination = read_wallet(network, text_or_file(options.wallet), options.kinds)
        require_same_wallet(store, network, destination)
        confirm_first_address(network, destination, options.first_address)
        wallet = store, network, destination
    if options.check:
        setup.check_nodes(name, section)
        if wallet:
            asyncio.run(network.check_wallet(destination, setup.settings))
    setup.save(name, section)
    if wallet:
        setup.save_wallet(*wallet, options.start_index)
    else:
        remind_of_wallet(name)


def _section_of(options: NetworkOptions) -> NetworkSection:
    section: NetworkSection = {}
    for assignment in options.assignments:
        _assign(section, assignment)
    for key, value in {"rpc_url": options.rpc_url, **options.nodes}.items():
        if isinstance(value, Path):
            section[key] = str(value.expanduser().absolute())
        elif isinstance(value, str):
            section[key] = value
        elif value:
            section[key] = one_or_list(list(dict.fromkeys(map(str.strip, value))))
    return section


def _assign(section: NetworkSection, assignment: str) -> None:
    """`tokens.DAI.decimals=18` as in TOML, except that text needs no quotes."""
    path, _, text = (each.strip() for each in assignment.partition("="))
    if not text or "/" in path:
        raise Invalid("--set", "must be KEY=VALUE, such as confirmations=12")
    *tables, key = path.split(".")
    for table in tables:
        section = section.setdefault(table, {})
        if not isinstance(section, dict):
            raise Invalid("--set", f"{table} is not a table")
    section[key] = text
    # TOML would take a hexadecimal address for a number.
    if not text.lower().startswith("0x"):
        with suppress(tomllib.TOMLDecodeError):
            section[key] = tomllib.loads(f"value = {text}")["value"]
