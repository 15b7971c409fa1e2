"""The list of keyless addresses, which is all that `tillwatch recover` needs."""

import asyncio
import csv
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence

from msgspec import Struct

from gateway.core.errors import Invalid
from gateway.core.spreadsheets import csv_lines
from gateway.infra.database import Database
from gateway.networks.evm import addresses
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.network import find_hash
from gateway.stores.stores import Store, Wallet

# Addresses that are yet to be issued, so that a list stays good for a long while.
AHEAD = 10_000
BATCH = 500

_HEADER = ("address", "cold_wallet", "salt", "cold_wallet_is_contract")


class Listed(Struct, frozen=True):
    address: str
    cold_wallet: str
    salt: bytes
    cold_wallet_is_contract: bool


async def address_list(
    database: Database, stores: Sequence[Store], ahead: int = AHEAD
) -> AsyncIterator[bytes]:
    yield csv_lines([_HEADER])
    for store in stores:
        for wallet in (each for each in store.wallets if each.scope == EvmNetwork.scope):
            async with database.unit() as unit:
                sql = "SELECT next_index FROM address_counter WHERE id = %(id)s"
                (end,) = await unit.column(int, sql, id=wallet.counter_id)
            end += ahead if wallet.active else 0
            for first in range(0, end, BATCH):
                yield csv_lines(_rows(store, wallet, range(first, min(first + BATCH, end))))
                await asyncio.sleep(0)


def _rows(store: Store, wallet: Wallet, indexes: range) -> Iterator[tuple[str, ...]]:
    secret, is_contract = bytes.fromhex(store.address_secret), "yes" if wallet.contract_on else "no"
    for index in indexes:
        salt = addresses.deposit_salt(secret, index)
        address = addresses.deposit_address(wallet.destination, salt)
        yield address, wallet.destination, f"0x{salt.hex()}", is_contract


def _columns(lines: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Each row's place, and its cells in the header's order. A spreadsheet may have had it."""
    # No cell of ours holds one of these, so whichever it was saved with will do.
    rows = csv.reader((re.sub("[;\t]", ",", line) for line in lines), skipinitialspace=True)
    places = list(range(len(_HEADER)))
    try:
        for row in rows:
            cells, where = [cell.strip().lower() for cell in row], f"line {rows.line_num}"
            if set(_HEADER) <= set(cells):
                places = [cells.index(name) for name in _HEADER]
            elif any(cells) and not cells[0].startswith(("#", "sep=")):
                if len(cells) <= max(places) or cells[places[-1]] not in ("yes", "no"):
                    raise Invalid(where, f"must have the columns {', '.join(_HEADER)}, in UTF-8")
                yield where, [cells[place] for place in places]
    except csv.Error as error:
        raise Invalid(f"line {rows.line_num}", str(error)) from None


def read_address_list(lines: Iterable[str]) -> list[Listed]:
    """Each address is worked out again, so a damaged or altered line cannot misdirect anything."""
    listed: dict[str, Listed] = {}
    for where, cells in _columns(lines):
        address, cold_wallet = [addresses.parse_address(where, cell) for cell in cells[:2]]
        try:
            salt = bytes.fromhex(find_hash(cells[2]))
        except Invalid:
            raise Invalid(where, "its salt is not 64 hexadecimal digits") from None
        if addresses.deposit_address(cold_wallet, salt) != address:
            raise Invalid(where, "its salt and cold wallet do not give its address")
        listed[address] = Listed(address, cold_wallet, salt, cells[3] == "yes")
    if not listed:
        raise Invalid("LIST", "has no addresses")
    return list(listed.values())
