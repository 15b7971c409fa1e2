"""The `audit` command."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

import click

from gateway.clearing.audit import bookings, books, chains
from gateway.clearing.audit.converters import audit_converters
from gateway.clearing.audit.payments import payment_faults
from gateway.clearing.audit.wallet_payouts import audit_wallet_payouts, has_wallet_payouts
from gateway.core import clock
from gateway.core.errors import Invalid
from gateway.infra.db.cluster import database_url
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.infra.net.outbound import HttpClient
from gateway.networks.catalog import Catalog
from gateway.networks.network import Network
from gateway.networks.node import NodeError
from gateway.networks.treasury import SweptNetwork
from gateway.payments.service import Payments
from gateway.roles.configuration import configure
from gateway.roles.runtime import Runtime, run_with

BATCH = 500
MAX_FAULTS_SHOWN = 50
# A gateway that is running gets this long to finish what it was doing.
SECOND_LOOK_SECONDS = 2


def run_audit(config: Path | None, blocks: Sequence[str], depth: int) -> None:
    settings, catalog = configure(config, "audit")
    heights = _heights(blocks, catalog)
    with database_url(settings) as url:
        faults = run_with(settings, catalog, url, lambda runtime: _audit(runtime, heights, depth))
    if faults:
        sys.exit(f"tillwatch: the audit found {faults} {'fault' if faults == 1 else 'faults'}.")
    click.echo("No fault found.")


def _heights(options: Sequence[str], catalog: Catalog) -> dict[str, int]:
    heights = {}
    for option in options:
        if not (match := re.fullmatch(r"(.+)=\s*([0-9]{1,15})\s*", option)):
            raise Invalid("--block", "must be NETWORK=HEIGHT")
        heights[catalog.named(match[1]).name] = int(match[2])
    return heights


async def _audit(runtime: Runtime, heights: dict[str, int], depth: int) -> int:
    database, catalog = runtime.database, runtime.catalog
    payments = Payments(runtime.settings, catalog)
    count = _tell("The ledger", [], await database.run(books.ledger_faults))
    count += await _each_batch(
        database,
        "Payments",
        "SELECT id FROM payment WHERE id > %(after)s ORDER BY id LIMIT %(count)s",
        lambda unit, ids: payment_faults(unit, payments, ids, clock.now()),
    )
    count += await _each_batch(
        database,
        "Bookings",
        bookings.PAYMENTS_WITH_MONEY,
        lambda unit, ids: bookings.booking_faults(unit, catalog, ids),
    )
    moved = await database.run(lambda unit: bookings.move_faults(unit, catalog))
    count += _tell("Refunds, payouts and transfers", [], moved)
    async with HttpClient() as client:
        for network in catalog.values():
            count += await _audit_network(
                database, client, network, heights.get(network.name), depth
            )
    return count


async def _each_batch(
    database: Database,
    title: str,
    sql: str,
    check: Callable[[Unit, Sequence[str]], Awaitable[list[str]]],
) -> int:
    async def batches() -> AsyncIterator[list[str]]:
        after = ""
        while True:
            async with database.unit() as unit:
                ids = await unit.column(str, sql, after=after, count=BATCH)
            if not ids:
                return
            yield ids
            after = ids[-1]

    async def faults_of(ids: Sequence[str]) -> list[str]:
        return await database.run(lambda unit: check(unit, ids))

    checked, suspects = 0, []
    async for ids in batches():
        checked += len(ids)
        if found := await faults_of(ids):
            suspects.append((ids, found))
    await asyncio.sleep(SECOND_LOOK_SECONDS if suspects else 0)
    lasting = [each for ids, found in suspects for each in await faults_of(ids) if each in found]
    return _tell(title, [f"{checked} checked."], lasting)


async def _audit_network(
    database: Database, client: HttpClient, network: Network, height: int | None, depth: int
) -> int:
    async def look() -> chains.Report | None:
        treasury = network.treasury(client) if isinstance(network, SweptNetwork) else None
        if (block := await chains.named_block(database, network, treasury, height)) is None:
            return None
        report = await chains.audit_balances(database, treasury, block) if treasury else None
        if report and treasury:
            await audit_converters(database, treasury, report)
        if report and not await database.run(lambda unit: has_wallet_payouts(unit, network)):
            return report
        # The watchers import the gateway, and never the other way round.
        (watchers,) = entry_points(group="tillwatch.roles", name="watch")
        source = await import_module(watchers.module).working_source(database, network, client)
        if not network.has_blocks:
            return await chains.audit_feed(database, network, block, depth, source.look_up)
        report = report or await chains.audit_receipts(
            database, network, block, depth, lambda *run: source.blocks(*run, ()), source.headers
        )
        await audit_wallet_payouts(
            database, network, report, depth, source.outputs_to, source.headers
        )
        return report

    try:
        report = await look()
        if report and report.faults:
            await asyncio.sleep(SECOND_LOOK_SECONDS + network.poll_seconds)
            report = await look()
    except NodeError as error:
        return _tell(network.title, [], [f"It could not be checked. The node: {error}"])
    if report is None:
        return _tell(network.title, ["It has not been followed yet."], [])
    place = f", at block {report.block.height} ({report.block.hash})" if network.has_blocks else ""
    return _tell(network.title + place, report.checked, report.faults)


def _tell(title: str, checked: Sequence[str], faults: Sequence[str]) -> int:
    click.echo(f"{'FAULT' if faults else 'ok   '} {title}")
    for line in (*checked, *[f"! {fault}" for fault in faults[:MAX_FAULTS_SHOWN]]):
        click.echo(f"      {line}")
    if faults[MAX_FAULTS_SHOWN:]:
        click.echo(f"      ! And {len(faults) - MAX_FAULTS_SHOWN} more.")
    return len(faults)
