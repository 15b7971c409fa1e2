"""Why a wallet's money waits, and when it is worth asking the node about it again."""

from datetime import datetime, timedelta

from msgspec import Struct

from gateway.clearing.sending.ceiling import Unpriced, Withheld
from gateway.clearing.sending.signers import Signer
from gateway.clearing.sending.signing import LONGEST_PAUSE, ShortOfGas
from gateway.clearing.sweeps.plan import Delay
from gateway.core import clock
from gateway.infra.db.unit import LostRace, Unit
from gateway.infra.events import alerts
from gateway.networks.node import NodeError
from gateway.networks.treasury import SweptNetwork, TooDear, WouldRevert

BUSY = Delay("in_progress", "An earlier transaction of the gas wallet waits for a block.")
GONE = Delay("waiting", "It has left its address. The books follow once that has confirmed.")

# The other delays are found with no call to a node.
_LONGEST_PAUSES = {
    "fee_too_high": LONGEST_PAUSE,
    "no_gas": LONGEST_PAUSE,
    "would_revert": LONGEST_PAUSE,
    "no_node": timedelta(minutes=10),
    "over_ceiling": timedelta(minutes=10),
    GONE.code: LONGEST_PAUSE,
    BUSY.code: timedelta(minutes=10),
}
# By the code of the delay.
_ALERTS = {"no_gas": "gas_low", "over_ceiling": "ceiling_reached"}
HINDRANCES = ShortOfGas, Withheld, WouldRevert, NodeError, LostRace


def delay_for(error: Exception) -> Delay:
    """For one of the `HINDRANCES`."""
    match error:
        case ShortOfGas():
            return Delay("no_gas", str(error))
        case Withheld():
            return Delay("no_rate" if isinstance(error, Unpriced) else "over_ceiling", str(error))
        case WouldRevert():
            return would_revert(str(error))
        case TooDear():
            return Delay("fee_too_high", error.for_merchant)
        case NodeError():
            return Delay("no_node", f"No node gives a usable answer: {error}")
    return BUSY


def would_revert(reason: str) -> Delay:
    return Delay("would_revert", f"The sweep would fail: {reason}")


def unusable_on(network: SweptNetwork) -> Delay:
    return Delay("wallet_unusable", f"The cold wallet is not confirmed for {network.title}.")


async def alert(
    unit: Unit, signer: Signer, network: str, about: str, left: str, delay: Delay | None
) -> None:
    """Once, for a delay that only a person can end."""
    conditions = {kind: f"{kind}:{about}" for kind in _ALERTS.values()}
    if delay and (kind := _ALERTS.get(delay.code)):
        await alerts.raise_once(
            unit,
            conditions[kind],
            signer.store_id,
            signer.livemode,
            kind,
            f"Money is left {left}. {delay.detail}",
            clock.now(),
            link="/balances",
            network=network,
        )
    elif delay is None or delay is BUSY:
        await alerts.clear(unit, *conditions.values())


class Pause(Struct):
    code: str
    since: datetime
    until: datetime
    # All of ours that the outcome depended on, beside the money itself.
    circumstances: str


async def pause_of(unit: Unit, wallet_id: str, network: str) -> Pause | None:
    return await unit.row(
        Pause,
        """
        SELECT code, paused_since AS since, paused_until AS until, circumstances FROM sweep_delay
        WHERE wallet_id = %(id)s AND network = %(network)s AND paused_until IS NOT NULL
        """,
        id=wallet_id,
        network=network,
    )


def next_pause(
    last: Pause | None,
    delay: Delay | None,
    circumstances: str,
    network: SweptNetwork,
    now: datetime,
) -> Pause | None:
    """As long again as it has waited for the same reason, so each pause is twice the last."""
    if delay is None or delay.code not in _LONGEST_PAUSES:
        return None
    is_same = last and (last.code, last.circumstances) == (delay.code, circumstances)
    since = last.since if last and is_same else now
    shortest = timedelta(seconds=network.block_seconds if delay is BUSY else 0)
    until = now + min(max(now - since, shortest), _LONGEST_PAUSES[delay.code])
    return Pause(delay.code, since, until, circumstances)


async def end_pause(unit: Unit, wallet_id: str, network: str) -> None:
    await unit.execute(
        """
        UPDATE sweep_delay SET paused_until = NULL
        WHERE wallet_id = %(id)s AND network = %(network)s
        """,
        id=wallet_id,
        network=network,
    )


async def record(
    unit: Unit, wallet_id: str, network: str, delay: Delay, pause: Pause | None
) -> None:
    await unit.execute(
        """
        INSERT INTO sweep_delay (
            wallet_id, network, code, detail, paused_since, paused_until, circumstances
        )
        VALUES (%(id)s, %(network)s, %(code)s, %(detail)s, %(since)s, %(until)s, %(circumstances)s)
        ON CONFLICT (wallet_id, network) DO UPDATE
        SET code = excluded.code, detail = excluded.detail, paused_since = excluded.paused_since,
            paused_until = excluded.paused_until, circumstances = excluded.circumstances
        """,
        id=wallet_id,
        network=network,
        code=delay.code,
        detail=delay.detail,
        since=pause and pause.since,
        until=pause and pause.until,
        circumstances=pause and pause.circumstances,
    )


async def clear(unit: Unit, wallet_id: str, network: str) -> None:
    sql = "DELETE FROM sweep_delay WHERE wallet_id = %(id)s AND network = %(network)s"
    await unit.execute(sql, id=wallet_id, network=network)
