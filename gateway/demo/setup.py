"""The demo's config and store."""

import secrets
import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyotp
import tomlkit

from gateway.chain.tips import request_restart
from gateway.clearing.payouts import hot_wallet
from gateway.clearing.providers.service import Link, set_provider
from gateway.clearing.sending import signers
from gateway.core import clock
from gateway.demo import provider
from gateway.demo.dev_network import CONFIRMATIONS
from gateway.demo.state import STATE_FILE, DemoState, read_state, write_json
from gateway.infra.db.cluster import database_url
from gateway.infra.db.migrate import upgrade_schema
from gateway.infra.db.unit import Unit
from gateway.infra.installation.secrets import Vault, create_key_files
from gateway.operations.backups.recovery_key import keep_public_half, new_recovery_key
from gateway.operations.first_store import create_first_store
from gateway.payments.providers.terms import ProviderTerms
from gateway.processes.diagrams import library
from gateway.processes.diagrams.definitions import publish
from gateway.processes.instances.switch import set_switch
from gateway.processes.setup.authority import Actor
from gateway.roles.configuration import configure
from gateway.roles.runtime import Runtime, run_with
from gateway.stores import two_step
from gateway.stores.accounts import create_account, hash_password
from gateway.stores.api_keys import NewKey, create_api_key
from gateway.stores.store_settings import set_signature_limits
from gateway.stores.stores import NewStore, SignatureLimits, Store, load_store, store_ids
from gateway.stores.team import add_member, members_of
from gateway.stores.wallets import confirm_wallet
from gateway.web.btcpay import permissions
from gateway.webhooks.endpoints import Endpoints

EMAIL = "owner@example.com"
APPROVER_EMAIL = "approver@example.com"
HOT_WALLET_LIMITS = hot_wallet.Limits(daily_usd=Decimal(10_000), approval_above_usd=Decimal(500))
SIGNATURE_LIMITS = SignatureLimits(Decimal("0.01"), Decimal(5), Decimal(500))
# Room for the daily limit and its fees.
DAILY_CEILING_USD = 11_000
FIXED_RATES = {
    "ETH/USD": "2000",
    "LTC/USD": "100",
    "BTC/USD": "50000",
    "TRX/USD": "0.25",
    "SOL/USD": "100",
    "USDC/USD": "1",
    "USDT/USD": "1",
    "EUR/USD": "1.25",
    "USD/JPY": "150",
    # Those of most merchants' codes.
    "USD/BRL": "5",
    "USD/CNY": "8",
    "USD/IDR": "16000",
}


def write_config(config: Path, port: int, state: DemoState) -> None:
    settings: dict[str, Any] = {
        "public_url": state.gateway_url,
        "data_dir": ".",
        "log_level": "warning",
        "web": {"host": "127.0.0.1", "port": port},
        "webhooks": {"allow": ["127.0.0.0/8", "::1"]},
        "rates": {"sources": [], "fixed": FIXED_RATES},
        "signing": {"daily_ceiling_usd": DAILY_CEILING_USD},
        "networks": {
            chain.name: chain.config_section(CONFIRMATIONS, state.block_time)
            for chain in state.chains
        },
    }
    for chain in state.chains:
        for name, lists in chain.more_settings().items():
            section = settings.setdefault(name, {})
            for key, values in lists.items():
                section[key] = sorted({*section.get(key, ()), *values})
    config.write_text("# The demo writes this anew at each start.\n" + tomlkit.dumps(settings))


async def set_up_store(runtime: Runtime, state: DemoState) -> None:
    """Creates it on the first start. On a later one, fits it to the new ports and the chains."""
    endpoints = Endpoints(runtime.settings.webhooks, runtime.vault)
    webhook_url, now = f"{state.shop_url}/webhook", clock.now()
    async with runtime.database.unit() as unit:
        if existing := await store_ids(unit):
            (store_id, *_) = existing
            for endpoint in await endpoints.newest_first(unit, store_id, None, 100):
                if endpoint.id == state.endpoint_id:
                    await endpoints.change(unit, store_id, endpoint.id, webhook_url, None, None)
        else:
            state.password = secrets.token_urlsafe(12)
            password_hash = hash_password(state.password)
            store_id, state.api_key = await create_first_store(
                unit, NewStore("Demo Coffee", livemode=False), EMAIL, password_hash
            )
            created = await endpoints.create(unit, store_id, webhook_url, None, "standard", now)
            await _publish_templates(unit, store_id, now)
            await set_signature_limits(unit, store_id, SIGNATURE_LIMITS)
            approver_id = await create_account(unit, APPROVER_EMAIL, password_hash, now)
            await add_member(unit, store_id, approver_id, "operator")
            await _give_two_step(unit, runtime.vault, approver_id, state, now)
            state.endpoint_id, state.webhook_secret = created.id, created.secret
        store = await load_store(unit, store_id)
        if not state.btcpay_key:
            plugin = NewKey("A BTCPay plugin", "btcpay", EMAIL, permissions.USUAL)
            state.btcpay_key = await create_api_key(unit, store_id, False, plugin, now)
        state.store_id = store_id
        for chain in state.chains:
            network = runtime.catalog[chain.name]
            await confirm_wallet(unit, store, network, network.read_wallet(chain.wallet), now)
            # A killed node comes back from its last save, which the watcher may be past.
            await request_restart(unit, chain.name, 0)
        await _set_provider(unit, runtime, store, state, now)
        wallets = await _own_wallets(unit, store, Vault.open(runtime.settings, "signing"), now)
        write_json(runtime.settings.data_path / STATE_FILE, state)
    for chain in state.chains:
        chain.fund(*wallets)


async def _set_provider(
    unit: Unit, runtime: Runtime, store: Store, state: DemoState, now: datetime
) -> None:
    """For QR codes only, so that other payments go to the cold wallet."""
    if networks := [each for each in runtime.catalog.values() if each.is_swept]:
        state.provider_secret = state.provider_secret or secrets.token_hex(16)
        link = Link(state.provider_url, state.provider_secret)
        coins = tuple(f"{symbol}@{each.name}" for each in networks for symbol in each.assets)
        terms = ProviderTerms(provider.NAME, coins, provider.CURRENCIES, True, False)
        await set_provider(unit, runtime.vault, store, networks, provider.ADDRESS, link, terms, now)


async def _give_two_step(
    unit: Unit, vault: Vault, account_id: str, state: DemoState, now: datetime
) -> None:
    """A payout's second person needs it."""
    secret = state.approver_totp_secret = two_step.new_totp_secret()
    code = pyotp.TOTP(secret).at(now)
    state.approver_codes = await two_step.turn_on(unit, vault, account_id, secret, code, now)


async def _publish_templates(unit: Unit, store_id: str, now: datetime) -> None:
    (owner,) = await members_of(unit, store_id)
    await set_switch(unit, store_id, True, now)
    # The others need a mail server.
    for key in ("suspicious_deposit", "late_or_short_payment", "payout_approval"):
        draft = await library.create_from(unit, store_id, key, owner.email, clock.now())
        await publish(unit, store_id, draft.id, Actor(owner.id, owner.email), None, now)


async def _own_wallets(unit: Unit, store: Store, vault: Vault, now: datetime) -> list[str]:
    """The addresses of the gas wallet and the hot wallet."""
    if await hot_wallet.limits_of(unit, store.id) is None:
        await hot_wallet.store_limits(unit, store.id, HOT_WALLET_LIMITS, now)
    await signers.make_missing_keys(unit, vault, now)
    found = [await signers.signer_of(unit, store.id, purpose) for purpose in signers.PURPOSES]
    return [signer.address for signer in found if signer]


def summary(config: Path, state: DemoState) -> dict[str, object]:
    """The contents of demo.json."""
    return {
        "url": state.gateway_url,
        "api_key": state.api_key,
        "btcpay": {
            "url": f"{state.gateway_url}/btcpay",
            "api_key": state.btcpay_key,
            "store_id": state.store_id,
        },
        "provider": {
            "url": state.provider_url,
            "secret": state.provider_secret,
            "address": provider.ADDRESS,
            "qr": provider.SAMPLE_CODE,
        },
        "config": str(config),
        "shop_url": state.shop_url,
        "recovery_key": state.recovery_key,
        "dashboard": {
            "url": f"{state.gateway_url}/dashboard",
            "email": EMAIL,
            "password": state.password,
        },
        "approver": {
            "email": APPROVER_EMAIL,
            "totp_secret": state.approver_totp_secret,
            "codes": state.approver_codes,
        },
        "networks": {
            chain.name: {"confirmations": CONFIRMATIONS, **chain.summary()}
            for chain in state.chains
        },
    }


def set_up(config: Path) -> None:
    settings, catalog = configure(config, "demo")
    state = read_state(config.parent)
    create_key_files(settings)
    state.recovery_key = state.recovery_key or new_recovery_key()
    keep_public_half(settings, state.recovery_key)
    with database_url(settings) as url:
        upgrade_schema(url)
        run_with(settings, catalog, url, lambda runtime: set_up_store(runtime, state))


if __name__ == "__main__":
    set_up(Path(sys.argv[1]))
