"""How much a stranger may ask of the checkout and of payment links."""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from gateway.infra.db.unit import Unit
from gateway.infra.host.settings import Settings
from gateway.infra.requests.rate_limits import Allowance, spend, too_many_requests
from gateway.networks.catalog import Catalog
from gateway.networks.network import Network
from gateway.networks.shared import SharedNetwork
from gateway.payments import links
from gateway.payments.rules.model import Payment
from gateway.payments.rules.quoting import quote_in_force
from gateway.web.common.clients import client_group

HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
CHOICES_PER_PAYMENT = 60
# How many times a payer may change coin or renew a rate, on average, before a limit is met.
CHOICES_PER_PAYER = 10
# At a shared address each new quote holds an amount, though only for a week.
AMOUNTS_PER_ADDRESS = 3
ALIASES_PER_REFUND = 10
# The operator, or a proxy that names nobody, behind which all payers would share one count.
LOCAL_CLIENTS = ("127.0.0.1", "::/64")


class PublicLimits:
    """What only costs time is counted in memory, and what leaves rows behind in the database."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings = settings
        self._most = settings.checkout
        self._catalog = catalog
        self._requests: Counter[str] = Counter()
        self._minute_ends = 0.0

    def admit(self, scope: Mapping[str, Any]) -> str:
        """Counts a request, and returns its client."""
        client, now = client_group(scope, self._settings), time.monotonic()
        if now >= self._minute_ends:
            self._requests.clear()
            self._minute_ends = now + 60
        self._requests[client] += 1
        is_over = self._requests[client] > self._most.client_requests_per_minute
        if is_over and client not in LOCAL_CLIENTS:
            raise too_many_requests(self._minute_ends - now)
        return client

    async def count_payment(self, unit: Unit, client: str, link_id: str, now: datetime) -> None:
        most = self._most
        shares = {client: most.client_payments_per_hour, link_id: most.link_payments_per_hour}
        await spend(unit, [Allowance(f"payments {who}", shares[who], now + HOUR) for who in shares])

    async def count_choice(
        self, unit: Unit, client: str, payment: Payment, network: Network, asset: str, now: datetime
    ) -> None:
        """Each choice is an event with its deliveries, and the first in a scope is an address."""
        most, invoice = self._most, payment.invoice_id or ""
        shares = [(client, most.client_payments_per_hour, most.client_addresses_per_day)]
        if invoice.startswith(f"{links.ID_PREFIX}_"):
            link = f"{payment.store_id} {invoice}"
            shares.append((link, most.link_payments_per_hour, most.link_addresses_per_day))
        uses_address = network.needs_gapless_addresses and not self._has_address(payment, network)
        is_quoted = network.name in payment.quoted_networks and quote_in_force(payment, asset, now)
        uses_amount = isinstance(network, SharedNetwork) and not is_quoted
        allowances = [Allowance(f"choices {payment.id}", CHOICES_PER_PAYMENT, now + HOUR)]
        for who, payments, addresses in shares:
            allowances.append(Allowance(f"choices {who}", payments * CHOICES_PER_PAYER, now + HOUR))
            if uses_address:
                allowances.append(Allowance(f"addresses {who}", addresses, now + DAY))
            if uses_amount:
                amounts = addresses * AMOUNTS_PER_ADDRESS
                allowances.append(Allowance(f"amounts {who}", amounts, now + DAY))
        await spend(unit, allowances)

    async def count_alias(self, unit: Unit, refund_id: str, now: datetime) -> None:
        """Each makes the gateway call a host of the stranger's choice."""
        await spend(unit, [Allowance(f"aliases {refund_id}", ALIASES_PER_REFUND, now + HOUR)])

    def _has_address(self, payment: Payment, network: Network) -> bool:
        quoted = filter(None, map(self._catalog.get, payment.quoted_networks))
        return any(each.scope == network.scope for each in quoted)
