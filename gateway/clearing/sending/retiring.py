"""Gives each gas and hot wallet a successor once the signing key has been rotated."""

from datetime import datetime, timedelta

from gateway.clearing.sending import signers
from gateway.clearing.sending.signers import Signer
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.infra.installation.key_holders import key_holders
from gateway.infra.installation.secrets import Vault


async def retire_old_wallets(unit: Unit, vault: Vault, now: datetime) -> None:
    """It goes by the worker's keys alone, so it also follows the restore of an older backup."""
    *earlier, newest = vault.generations
    if not earlier:
        return
    outdated = [
        (signer, earlier[number + 1 :])
        for signer in await signers.current_signers(unit)
        for number, generation in enumerate(earlier)
        if generation.opens(signer.sealed_key, signer.seal_owner)
    ]
    # A worker that still lacks the key could not sign for the successors.
    holders = await key_holders(unit) if outdated else []
    if any(each.newest_signing not in ("", newest.fingerprint) for each in holders):
        return
    for signer, between in outdated:
        await _retire(unit, signer, between, newest, now)


async def _retire(
    unit: Unit, signer: Signer, between: list[Vault], newest: Vault, now: datetime
) -> None:
    sql = "UPDATE signer SET retired_at = %(now)s WHERE id = %(id)s AND retired_at IS NULL"
    if not await unit.execute(sql, id=signer.id, now=now):
        return
    # Money may have been sent to the wallets of the keys in between, which a backup can lack.
    for generation in between:
        await _add_wallet(unit, signer, generation, True, now)
    successor = await _add_wallet(unit, signer, newest, False, now)
    # A freeze is about the payouts that may have been paid, so it outlasts the wallet.
    await unit.execute(
        """
        INSERT INTO signer_state (signer_id, network, frozen, frozen_at, funds_booked_to)
        SELECT %(successor)s, network, frozen, frozen_at, funds_booked_to FROM signer_state
        WHERE signer_id = %(id)s
        """,
        id=signer.id,
        successor=successor.id,
    )
    message = (
        f"The signing key has been rotated, and the {signer.purpose} wallet is now "
        f"{successor.address}. Send nothing more to {signer.address}. What is there is moved over."
    )
    store_id, kind = signer.store_id, "wallet_replaced"
    raise_alert(unit, store_id, signer.livemode, kind, message, now, link="/balances")


async def _add_wallet(
    unit: Unit, old: Signer, vault: Vault, is_retired: bool, now: datetime
) -> Signer:
    key = signers.wallet_key(vault, old.purpose, await signers.address_secret_of(unit, old))
    # Ids order a store's wallets, and the one in use comes last.
    signer_id = new_id("sgn", now + timedelta(microseconds=not is_retired))
    await unit.execute(
        """
        INSERT INTO signer (id, store_id, purpose, address, watched_as, sealed_key, retired_at)
        VALUES (
            %(id)s, %(store_id)s, %(purpose)s, %(address)s, %(watched_as)s, %(sealed)s,
            %(retired_at)s
        )
        """,
        id=signer_id,
        store_id=old.store_id,
        purpose=old.purpose,
        **signers.addresses_of(key),
        sealed=vault.seal(key, old.seal_owner),
        retired_at=now if is_retired else None,
    )
    return await signers.load_signer(unit, signer_id)
