"""Each store's gas wallet, and its hot wallet if it has one."""

from datetime import datetime
from typing import Literal

from cryptography.exceptions import InvalidTag
from msgspec import Struct

from gateway.core.errors import Invalid
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events.alerts import raise_alert
from gateway.infra.installation.secrets import Vault
from gateway.networks.families import SWEPT
from gateway.networks.network import Network

Purpose = Literal["gas", "hot"]
PURPOSES: tuple[Purpose, ...] = ("gas", "hot")
Freeze = Literal["restored", "unknown_transactions"]


class Signer(Struct):
    id: str
    store_id: str
    livemode: bool
    purpose: Purpose
    # Empty until a worker has made its key.
    address: str
    sealed_key: str
    is_retired: bool = False

    @property
    def seal_owner(self) -> str:
        return f"{self.store_id} {self.purpose}"


class Observation(Struct):
    """What a wallet held, and had sent, at the end of a block."""

    height: int
    block_hash: str
    serial: int
    # With what the wallets that it replaces held.
    units: dict[str, int]
    # Of those wallets, by id.
    earlier_serials: dict[str, int] = {}


class SignerState(Struct):
    signer_id: str
    network: str
    known_serial: int
    seen_serial: int
    frozen: Freeze | None
    frozen_at: datetime | None
    usual_fee_units: int
    observation: Observation | None
    funds_booked_to: int


class _Keyless(Struct):
    store_id: str
    purpose: Purpose
    address_secret: str


_SIGNERS = """
    SELECT signer.id, store_id, livemode, purpose, retired_at IS NOT NULL AS is_retired,
           coalesce(address, '') AS address, coalesce(sealed_key, '') AS sealed_key
    FROM signer JOIN store ON store.id = store_id
"""


async def signer_of(unit: Unit, store_id: str, purpose: Purpose) -> Signer | None:
    sql = f"{_SIGNERS} WHERE store_id = %(id)s AND purpose = %(purpose)s AND retired_at IS NULL"
    return await unit.row(Signer, sql, id=store_id, purpose=purpose)


async def load_signer(unit: Unit, signer_id: str) -> Signer:
    (signer,) = await unit.rows(Signer, f"{_SIGNERS} WHERE signer.id = %(id)s", id=signer_id)
    return signer


async def current_signers(unit: Unit) -> list[Signer]:
    sql = f"{_SIGNERS} WHERE sealed_key IS NOT NULL AND retired_at IS NULL ORDER BY signer.id"
    return await unit.rows(Signer, sql)


async def signers_on(unit: Unit, network: Network, retired: bool = False) -> list[Signer]:
    """Never one whose key is lost."""
    sql = f"""
        {_SIGNERS}
        WHERE livemode = %(livemode)s AND sealed_key IS NOT NULL
          AND (retired_at IS NOT NULL) = %(retired)s
        ORDER BY signer.id
    """
    return await unit.rows(Signer, sql, livemode=network.livemode, retired=retired)


async def predecessors_of(unit: Unit, signer: Signer) -> list[Signer]:
    sql = f"""
        {_SIGNERS}
        WHERE store_id = %(id)s AND purpose = %(purpose)s
          AND retired_at IS NOT NULL AND sealed_key IS NOT NULL
        ORDER BY signer.id
    """
    return await unit.rows(Signer, sql, id=signer.store_id, purpose=signer.purpose)


async def ask_for_hot_wallet(unit: Unit, store_id: str, now: datetime) -> None:
    await unit.execute(
        """
        INSERT INTO signer (id, store_id, purpose) VALUES (%(id)s, %(store_id)s, 'hot')
        ON CONFLICT DO NOTHING
        """,
        id=new_id("sgn", now),
        store_id=store_id,
    )


async def make_missing_keys(unit: Unit, vault: Vault, now: datetime) -> None:
    for wanted in await unit.rows(
        _Keyless,
        """
        SELECT id AS store_id, 'gas' AS purpose, address_secret FROM store
        WHERE NOT EXISTS (
            SELECT FROM signer WHERE store_id = store.id AND purpose = 'gas' AND retired_at IS NULL
        )
        UNION ALL
        SELECT store_id, purpose, address_secret
        FROM signer JOIN store ON store.id = store_id
        WHERE sealed_key IS NULL AND retired_at IS NULL
        """,
    ):
        key = wallet_key(vault, wanted.purpose, wanted.address_secret)
        await unit.execute(
            """
            INSERT INTO signer AS old (id, store_id, purpose, address, watched_as, sealed_key)
            VALUES (%(id)s, %(store_id)s, %(purpose)s, %(address)s, %(watched_as)s, %(sealed)s)
            ON CONFLICT (store_id, purpose) WHERE retired_at IS NULL DO UPDATE
            SET address = excluded.address, watched_as = excluded.watched_as,
                sealed_key = excluded.sealed_key
            WHERE old.sealed_key IS NULL
            """,
            id=new_id("sgn", now),
            store_id=wanted.store_id,
            purpose=wanted.purpose,
            **addresses_of(key),
            sealed=vault.seal(key, f"{wanted.store_id} {wanted.purpose}"),
        )


def wallet_key(vault: Vault, purpose: Purpose, address_secret: str) -> bytes:
    """Not random, so that a backup from before the wallet leads to the same key again."""
    return vault.derive(f"{purpose} wallet {address_secret}")


def addresses_of(key: bytes) -> dict[str, str]:
    address = SWEPT.address_of_key(key)
    return {"address": address, "watched_as": SWEPT.match_key_of(address)}


def key_of(signer: Signer, vault: Vault) -> bytes:
    return vault.unseal(signer.sealed_key, signer.seal_owner)


async def address_secret_of(unit: Unit, signer: Signer) -> str:
    sql = "SELECT address_secret FROM store WHERE id = %(id)s"
    return (await unit.column(str, sql, id=signer.store_id))[0]


async def successor_of(unit: Unit, signer: Signer, vault: Vault) -> str | None:
    """The address that the newest key gives an earlier key's wallet. The database cannot choose it.

    The store's secret is believed only if an earlier key makes this very wallet from it.
    """
    *earlier, newest = vault.generations
    if not earlier:
        return None
    secret = await address_secret_of(unit, signer)
    if key_of(signer, vault) not in [wallet_key(each, signer.purpose, secret) for each in earlier]:
        return None
    return SWEPT.address_of_key(wallet_key(newest, signer.purpose, secret))


async def check_signing_key(unit: Unit, vault: Vault) -> None:
    newest = f"{_SIGNERS} WHERE sealed_key IS NOT NULL ORDER BY signer.id DESC LIMIT 1"
    for signer in await unit.rows(Signer, newest):
        try:
            key_of(signer, vault)
        except InvalidTag:
            raise Invalid("signing_key", "is not the key of this database's wallets") from None


async def give_up_lost_wallets(unit: Unit, vault: Vault, now: datetime) -> list[Signer]:
    """Retires those that the vault cannot open, and makes their successors."""
    wallets = await unit.rows(Signer, f"{_SIGNERS} WHERE sealed_key IS NOT NULL ORDER BY signer.id")
    lost = [
        each
        for each in wallets
        if not vault.opens(each.sealed_key, f"{each.store_id} {each.purpose}")
    ]
    for signer in lost:
        await unit.execute(
            """
            UPDATE signer SET sealed_key = NULL, retired_at = coalesce(retired_at, %(now)s)
            WHERE id = %(id)s
            """,
            id=signer.id,
            now=now,
        )
        await unit.execute(
            """
            WITH successor AS (
                INSERT INTO signer (id, store_id, purpose)
                VALUES (%(id)s, %(store_id)s, %(purpose)s)
                ON CONFLICT DO NOTHING RETURNING id, purpose
            )
            -- The lost wallet may have made payouts that the data lacks, and nothing watches it.
            INSERT INTO signer_state (signer_id, network, frozen, frozen_at)
            SELECT DISTINCT successor.id, network, 'unknown_transactions', %(now)s::timestamptz
            FROM successor, signer_state JOIN signer ON signer.id = signer_id
            WHERE successor.purpose = 'hot' AND signer.store_id = %(store_id)s
            """,
            now=now,
            id=new_id("sgn", now),
            store_id=signer.store_id,
            purpose=signer.purpose,
        )
    await make_missing_keys(unit, vault, now)
    return lost


async def lock_state(unit: Unit, signer_id: str, network: str) -> SignerState:
    """Held by whatever allots the wallet a serial, or books its money."""
    where = {"id": signer_id, "network": network}
    await unit.execute(
        """
        INSERT INTO signer_state (signer_id, network) VALUES (%(id)s, %(network)s)
        ON CONFLICT DO NOTHING
        """,
        **where,
    )
    sql = """
        SELECT {fields} FROM signer_state
        WHERE signer_id = %(id)s AND network = %(network)s FOR UPDATE
    """
    (state,) = await unit.rows(SignerState, sql, **where)
    return state


async def first_free_serial(unit: Unit, state: SignerState, mined: int) -> int:
    """After the wallet's mined transactions, known or not, and after all that we have signed."""
    sql = "SELECT max(serial) + 1 FROM sending WHERE signer_id = %(id)s AND network = %(network)s"
    (after_ours,) = await unit.column(int, sql, id=state.signer_id, network=state.network)
    return max(after_ours or 0, mined)


async def state_of(unit: Unit, signer_id: str, network: str) -> SignerState | None:
    sql = "SELECT {fields} FROM signer_state WHERE signer_id = %(id)s AND network = %(network)s"
    return await unit.row(SignerState, sql, id=signer_id, network=network)


async def frozen_states(unit: Unit, signer_id: str) -> list[SignerState]:
    sql = "SELECT {fields} FROM signer_state WHERE signer_id = %(id)s AND frozen IS NOT NULL"
    return await unit.rows(SignerState, sql, id=signer_id)


async def store_state(unit: Unit, state: SignerState) -> None:
    await unit.execute(
        """
        UPDATE signer_state AS old
        SET known_serial = new.known_serial,
            seen_serial = new.seen_serial,
            frozen = new.frozen,
            frozen_at = new.frozen_at,
            usual_fee_units = new.usual_fee_units,
            observation = new.observation,
            funds_booked_to = new.funds_booked_to
        FROM json_populate_record(NULL::signer_state, %(state)s) AS new
        WHERE (old.signer_id, old.network) = (new.signer_id, new.network)
        """,
        state=as_json(state),
    )


async def freeze_if_used_elsewhere(
    unit: Unit, signer: Signer, state: SignerState, serials: tuple[int, int], now: datetime
) -> None:
    """Takes the counts of its mined transactions and of all, read before `state` was locked."""
    mined, with_waiting = serials
    if max(mined, with_waiting) <= state.known_serial:
        return
    state.seen_serial = max(state.seen_serial, mined)
    await freeze(unit, signer, state, now)


async def freeze(unit: Unit, signer: Signer, state: SignerState, now: datetime) -> None:
    """`signer` has sent the unknown transactions. `state` is its own, or its successor's."""
    if state.frozen != "unknown_transactions":
        message = (
            f"The hot wallet {signer.address} has sent transactions on {state.network} that this "
            "database does not know. Either it was restored from a backup, or the key is stolen. "
            "Payouts there are frozen until an owner resumes them."
        )
        store_id, kind = signer.store_id, "payouts_frozen"
        raise_alert(
            unit,
            store_id,
            signer.livemode,
            kind,
            message,
            now,
            link="/balances",
            network=state.network,
        )
    state.frozen, state.frozen_at = "unknown_transactions", now
    await store_state(unit, state)


async def freeze_payouts(unit: Unit, now: datetime) -> None:
    """After a restore. Each network thaws by itself if the chain shows nothing sent since."""
    await unit.execute(
        """
        UPDATE signer_state SET frozen = 'restored', frozen_at = %(now)s
        WHERE frozen IS NULL
          AND signer_id IN (SELECT id FROM signer WHERE purpose = 'hot' AND retired_at IS NULL)
        """,
        now=now,
    )
