"""A store, with what decides which money counts for it."""

import secrets
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import asdict

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.errors import Invalid
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit
from gateway.networks.network import Network, clean_symbol
from gateway.stores.calendar import Calendar, Era, read_time_zone
from gateway.stores.fast_limits import DEFAULT_CAP_IN_LIMITS, check_fast_limits

Role = Literal["cold", "converter", "provider"]
Verdict = Literal["clear", "refuse"]


class Wallet(Struct, frozen=True):
    """What deposit addresses pay. One that is not a cold wallet is an outlet."""

    id: str
    scope: str
    destination: str
    counter_id: str
    active: bool
    confirmed_on: frozenset[str]
    contract_on: frozenset[str]
    codeless_on: frozenset[str]
    role: Role = "cold"
    terms: dict[str, Any] = field(default_factory=dict)
    cold_wallet_id: str | None = None

    def can_receive_on(self, network: str) -> bool:
        """A contract on one network is nobody's on a network where it has no code."""
        missing = bool(self.contract_on) and network in self.codeless_on
        return network in self.confirmed_on and not missing


class ScreeningPolicy(Struct, frozen=True):
    """Money from a listed address is refused under any policy."""

    # What else waits for a process or a person. "unknown" is what has a sender that is not shown.
    holds: Literal["nothing", "unknown", "everything"]
    deadline_seconds: int = 86400
    at_deadline: Verdict = "refuse"


class SignatureLimits(Struct, frozen=True):
    """What a store lets payments by signature cost it, in USD."""

    least_price: Decimal = Decimal(1)
    gas_per_payment: Decimal = Decimal("0.25")
    # In any 24 hours, over all networks.
    gas_per_day: Decimal = Decimal(10)


class Store(Struct, frozen=True):
    id: str
    name: str
    livemode: bool
    currency: str
    tolerance_percent: Decimal
    tolerance_cap: Decimal | None
    # None accepts every asset of its networks.
    assets: frozenset[str] | None
    expiry_seconds: int
    # If there are any, a way back to a site must be on one of them.
    return_hosts: tuple[str, ...]
    # As #rrggbb.
    colour: str | None
    # An email address, or an http(s) URL.
    support: str | None
    logo_digest: str | None
    has_processes: bool
    address_secret: str
    wallets: tuple[Wallet, ...]
    # Fast confirmation is off with None, and with zero, which records that the owner said no.
    fast_up_to_usd: Decimal | None = None
    # Of the money that is paid and not final. With None it follows the limit.
    fast_cap_usd: Decimal | None = None
    # For payments that bring none.
    return_url: str | None = None
    # Those of the store's own apps, such as "myshop".
    return_schemes: tuple[str, ...] = ()
    # The sites that may show its checkout in a frame.
    modal_origins: tuple[str, ...] = ()
    mails_receipts: bool = False
    time_zone: str = "UTC"
    eras: tuple[Era, ...] = ()
    screening: ScreeningPolicy | None = None
    # With None, it takes no payments by signature.
    signature_limits: SignatureLimits | None = None
    outlets: tuple[Wallet, ...] = ()

    @property
    def all_wallets(self) -> tuple[Wallet, ...]:
        return self.wallets + self.outlets

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.time_zone, self.currency, self.eras)

    @property
    def fast_cap_in_force(self) -> Decimal:
        return self.fast_cap_usd or DEFAULT_CAP_IN_LIMITS * (self.fast_up_to_usd or Decimal(0))

    @property
    def takes_signatures(self) -> bool:
        """Their money goes straight to the cold wallet, so screening could not hold it back."""
        return self.signature_limits is not None and self.screening is None

    def accepts(self, asset: str) -> bool:
        return self.assets is None or asset in self.assets

    def wallet_for(self, network: Network) -> Wallet | None:
        """The cold wallet that is in use on this network."""
        for wallet in self.wallets:
            if wallet.active and wallet.scope == network.scope:
                return wallet
        return None

    def paid_by_new_addresses(self, network: Network) -> Wallet | None:
        """The cold wallet, or the converter that stands before it."""
        cold = self.wallet_for(network)
        for outlet in self.outlets:
            if cold and outlet.active and outlet.cold_wallet_id == cold.id:
                return outlet
        return cold

    def replaced_by(self, network: Network, destination: str) -> Wallet | None:
        current = self.wallet_for(network)
        return current if current and current.destination != destination else None

    def wallet(self, wallet_id: str) -> Wallet:
        return next(wallet for wallet in self.all_wallets if wallet.id == wallet_id)


_WALLETS = """
    SELECT json_build_object(
        'id', id, 'scope', scope, 'destination', destination, 'active', active,
        'counter_id', counter_id, 'role', role, 'terms', terms, 'cold_wallet_id', cold_wallet_id,
        'confirmed_on', ARRAY(SELECT network FROM wallet_confirmation WHERE wallet_id = judged_as),
        'contract_on', ARRAY(
            SELECT network FROM wallet_check WHERE wallet_id = judged_as AND is_contract
        ),
        'codeless_on', ARRAY(
            SELECT network FROM wallet_check WHERE wallet_id = judged_as AND NOT is_contract
        )
    )
    FROM wallet, coalesce(cold_wallet_id, wallet.id) AS judged_as
    WHERE store_id = store.id
"""


async def load_store(unit: Unit, store_id: str) -> Store:
    (store,) = await unit.rows(
        Store,
        f"""
        SELECT store.*, ARRAY({_WALLETS} AND role = 'cold') AS wallets,
               ARRAY({_WALLETS} AND role <> 'cold') AS outlets
        FROM store
        WHERE id = %(id)s
        """,
        id=store_id,
    )
    return store


async def store_ids(unit: Unit) -> list[str]:
    return await unit.column(str, "SELECT id FROM store ORDER BY id")


class NewStore(Struct):
    name: str
    livemode: bool
    currency: str = "USD"
    tolerance_percent: Decimal = Decimal(1)
    # In the store's currency.
    tolerance_cap: Decimal | None = None
    assets: list[str] | None = None
    fast_up_to_usd: Decimal | None = None
    fast_cap_usd: Decimal | None = None
    time_zone: str = "UTC"

    def __post_init__(self) -> None:
        self.time_zone = read_time_zone(self.time_zone)
        self.name, self.currency = " ".join(self.name.split()), self.currency.strip().upper()
        if not 0 < len(self.name) <= 100:
            raise Invalid("store name", "must have 1 to 100 characters")
        self.assets = self.assets and [clean_symbol("asset", each) for each in self.assets]
        if self.currency not in FIAT_DECIMALS:
            raise Invalid("currency", "must be an ISO 4217 code, such as USD")
        if not 0 <= self.tolerance_percent <= 50:
            raise Invalid("tolerance", "must be between 0 and 50 percent")
        if self.tolerance_cap is not None and self.tolerance_cap < 0:
            raise Invalid("tolerance cap", "must not be negative")
        check_fast_limits(self.fast_up_to_usd, self.fast_cap_usd)


async def create_store(unit: Unit, store: NewStore, now: datetime) -> str:
    store_id = new_id("sto", now)
    await unit.execute(
        """
        INSERT INTO store (
            id, name, livemode, currency, tolerance_percent, tolerance_cap, assets,
            fast_up_to_usd, fast_cap_usd, time_zone, address_secret, created_at
        ) VALUES (
            %(id)s, %(name)s, %(livemode)s, %(currency)s, %(tolerance_percent)s,
            %(tolerance_cap)s, %(assets)s, %(fast_up_to_usd)s, %(fast_cap_usd)s, %(time_zone)s,
            %(secret)s, %(now)s
        )
        """,
        id=store_id,
        **asdict(store),
        secret=secrets.token_hex(32),
        now=now,
    )
    return store_id
