"""Makes data usable under new keys, when those that it was sealed with are lost."""

from datetime import datetime

from gateway.clearing.sending.signers import give_up_lost_wallets
from gateway.infra.db.unit import Unit
from gateway.infra.installation.secrets import INSTALLATION, Vault, Vaults
from gateway.stores.two_step import new_totp_secret
from gateway.webhooks.signing import new_secret

SECRETS_ARE_LOST = """
The secret key is new, so set these up again:
  - Webhook secrets. Rotate each endpoint's in the dashboard, and give the shop the new one.
    Until then the shop refuses its webhooks, which are retried.
  - Two-step sign-in. Authenticator apps no longer work. Sign in with a recovery code, and turn
    it off and on again. Without one, run: tillwatch reset-password EMAIL --no-two-step
  - The secret headers of processes.
  - A settlement provider's secret. Then retry what has gone to Failure review."""
WALLETS_ARE_LOST = """
The signing key is new, and so are the gas and hot wallets. Fund them under Balances, and resume
payouts there once you have read what the old hot wallet has sent since the backup.
Send nothing more to the old ones. What they hold is out of reach without the old key:"""


async def give_up_what_is_lost(unit: Unit, vaults: Vaults, now: datetime) -> list[str]:
    """Says what has to be set up again. What the keys do open stays as it is."""
    (check,) = await unit.column(str, "SELECT key_check FROM installation")
    losses = []
    if not vaults["secret"].opens(check, INSTALLATION):
        await _replace_secrets(unit, vaults["secret"])
        losses.append(SECRETS_ARE_LOST)
    if wallets := await give_up_lost_wallets(unit, vaults["signing"], now):
        listed = [f"  - {each.address}, a {each.purpose} wallet" for each in wallets]
        losses.append("\n".join([WALLETS_ARE_LOST, *listed]))
    return losses


async def _replace_secrets(unit: Unit, vault: Vault) -> None:
    check = vault.seal(b"", INSTALLATION)
    await unit.execute("UPDATE installation SET key_check = %(check)s", check=check)
    for endpoint_id in await unit.column(str, "SELECT id FROM endpoint"):
        await unit.execute(
            """
            UPDATE endpoint
            SET sealed_secret = %(sealed)s, sealed_old_secret = NULL, old_secret_expires_at = NULL
            WHERE id = %(id)s
            """,
            id=endpoint_id,
            sealed=vault.seal(new_secret().encode(), endpoint_id),
        )
    # Two-step sign-in stays on, so that a password alone does not become enough.
    sql = "SELECT id FROM account WHERE sealed_totp_secret IS NOT NULL"
    for account_id in await unit.column(str, sql):
        await unit.execute(
            "UPDATE account SET sealed_totp_secret = %(sealed)s WHERE id = %(id)s",
            id=account_id,
            sealed=vault.seal(new_totp_secret().encode(), account_id),
        )
    await unit.execute("DELETE FROM process_credential")
    # The provider refuses this one, and the page that takes the real one still opens.
    for provider_id in await unit.column(str, "SELECT id FROM provider"):
        await unit.execute(
            "UPDATE provider SET sealed_secret = %(sealed)s WHERE id = %(id)s",
            id=provider_id,
            sealed=vault.seal(new_secret().encode(), provider_id),
        )
    # A repeated request is then refused. With its answer deleted, it would be carried out again.
    await unit.execute("UPDATE idempotent_answer SET fingerprint = ''")
