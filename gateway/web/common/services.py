"""What the routes work with. The CLI puts it together."""

from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from gateway.clearing.payouts.service import Payouts
from gateway.infra.db.database import Database
from gateway.infra.host.settings import Settings
from gateway.infra.installation.secrets import Vault
from gateway.networks.catalog import Catalog
from gateway.payments.links import Links
from gateway.payments.listing import PaymentList
from gateway.payments.service import Payments
from gateway.webhooks.endpoints import Endpoints


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    vault: Vault
    catalog: Catalog
    payments: Payments
    endpoints: Endpoints
    # Where the routes are served, if that is not the public URL.
    own_url: str | None = None

    @cached_property
    def payouts(self) -> Payouts:
        return Payouts(self.settings, self.catalog)

    @cached_property
    def payment_list(self) -> PaymentList:
        return PaymentList(self.payments)

    @cached_property
    def links(self) -> Links:
        return Links(self.settings.public_url, self.payments.offers)

    @cached_property
    def base_path(self) -> str:
        """What a proxy takes off the front of each path, and so what each link begins with."""
        return urlsplit(self.own_url or self.settings.public_url).path
