"""The `wallet` command."""

import asyncio
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import click

from gateway.core import clock
from gateway.core.errors import Invalid, SetupError
from gateway.infra.db.cluster import database_url
from gateway.networks.network import Network
from gateway.networks.set_up import flag_of
from gateway.payments.old_wallets import cancel_payments_of
from gateway.payments.reports.wallet_report import USUAL_GAP_LIMIT, gap_limit
from gateway.payments.service import Payments
from gateway.roles.configuration import configure
from gateway.roles.runtime import Runtime, run_with
from gateway.stores.audit import COMMAND_LINE
from gateway.stores.stores import Store, load_store, store_ids
from gateway.stores.wallets import WalletChoice, change_wallet

MAX_EXPORT_BYTES = 2**20


@dataclass(frozen=True)
class WalletOptions:
    first_address: str | None
    start_index: int
    store: str | None
    keep_open: bool
    kinds: Mapping[str, str] = field(default_factory=dict)


def read_export(file: BinaryIO) -> str:
    """Windows saves text in UTF-16 too."""
    content = file.read(MAX_EXPORT_BYTES)
    return content.decode(json.detect_encoding(content), errors="replace")


def text_or_file(answer: str) -> str:
    """What is no file's name is the wallet itself."""
    with (
        suppress(OSError, ValueError, RuntimeError),
        Path(answer.strip("\"'")).expanduser().open("rb") as file,
    ):
        return read_export(file)
    return answer


def read_wallet(network: Network, text: str, kinds: Mapping[str, str]) -> str:
    own = network.wallet_kinds.field if network.wallet_kinds else ""
    if others := kinds.keys() - {own}:
        raise Invalid(flag_of(min(others)), f"is not for a wallet on {network.title}")
    return network.read_wallet(text, kinds.get(own))


def run_wallet(config: Path | None, network_name: str, text: str, options: WalletOptions) -> None:
    settings, catalog = configure(config, "wallet")
    network = catalog.named(network_name)
    destination = read_wallet(network, text, options.kinds)
    asyncio.run(network.check_wallet(destination, settings))
    confirm_first_address(network, destination, options.first_address)

    async def confirm(runtime: Runtime) -> list[str]:
        store = the_store(await all_stores(runtime), options.store)
        return await set_wallet(
            runtime, store, network, destination, options.start_index, options.keep_open
        )

    with database_url(settings) as url:
        click.echo("\n".join(run_with(settings, catalog, url, confirm)))


async def set_wallet(
    runtime: Runtime,
    store: Store,
    network: Network,
    destination: str,
    start_index: int,
    keep_open: bool,
) -> list[str]:
    """Gives the lines that tell the operator what has changed."""
    async with runtime.database.unit() as unit:
        choice = WalletChoice([network], destination, start_index)
        replaced = await change_wallet(unit, store, choice, COMMAND_LINE, clock.now())
        old, new = (
            store.wallet_for(network),
            (await load_store(unit, store.id)).wallet_for(network),
        )
        lines = [f"{store.name} takes payments on {network.name}, paid to {destination}"]
        if old and new and (lapsed := sorted(old.confirmed_on - new.confirmed_on)):
            lines.append(f"This replaces its wallet on {', '.join(lapsed)}: confirm it there too.")
        if replaced and not keep_open:
            payments = Payments(runtime.settings, runtime.catalog)
            tally = await cancel_payments_of(unit, payments, replaced.id, COMMAND_LINE)
            lines.append(
                f"Cancelled {tally.cancelled} open payments that would pay the old wallet."
            )
            if tally.still_open:
                lines.append(
                    f"Left {tally.still_open} open, as a deposit is on its way or a network is "
                    "not up to date. The running gateway cancels those as soon as it can."
                )
        if new and network.needs_gapless_addresses:
            needed = max(await gap_limit(unit, new.counter_id), USUAL_GAP_LIMIT)
            lines.append(
                f"Your wallet needs a gap limit of {needed} for now; unpaid orders raise it."
            )
        return lines


async def all_stores(runtime: Runtime) -> list[Store]:
    async with runtime.database.unit() as unit:
        return [await load_store(unit, each) for each in await store_ids(unit)]


def the_store(stores: list[Store], wanted: str | None) -> Store:
    if not stores:
        raise SetupError("There is no store yet. Create one with: tillwatch init")
    name = wanted and wanted.strip().lower()
    match [store for store in stores if name in (None, store.id, store.name.lower())]:
        case [store]:
            return store
    choices = ", ".join(f"{store.id} ({store.name})" for store in stores)
    raise Invalid("--store", f"must be the id or the name of one of: {choices}")


def confirm_first_address(network: Network, destination: str, given: str | None) -> None:
    """A key read as the wrong kind gives addresses that the wallet will never show."""
    if not network.needs_gapless_addresses:
        return
    address, *following = network.addresses_to_check(destination)
    if following:
        click.echo(
            "\n  ".join(["Check that these follow the first address in your wallet:", *following])
        )
    if given:
        if address not in (given.strip(), *network.respell(given.strip())):
            raise Invalid("--first-address", f"this wallet begins with {address}, which is another")
    elif not sys.stdin.isatty():
        raise SetupError(
            f"This wallet's first receiving address is {address}. "
            "If your wallet shows the same, add it as --first-address."
        )
    elif not click.confirm(f"Does your wallet show {address} as its first receiving address?"):
        kinds = network.wallet_kinds
        remark = f", or has another {kinds.name}" if kinds else ""
        raise Invalid("wallet", f"is then another one{remark}")
