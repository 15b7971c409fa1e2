"""Loads the settings and checks all of them, so that every command fails the same way."""

import os
from pathlib import Path

from msgspec.structs import replace

from gateway.infra.host.logs import configure_logging
from gateway.infra.host.settings import Settings
from gateway.infra.host.settings_file import load_settings
from gateway.infra.net.address_policy import AddressPolicy
from gateway.networks.catalog import Catalog
from gateway.networks.families import SWEPT
from gateway.rates.plan import make_plan
from gateway.roles.signing_key_custody import key_put_aside

_handed_down: dict[Path | None, Settings] = {}


def configure(
    config: Path | None, role: str, with_signing_key: bool = True
) -> tuple[Settings, Catalog]:
    configure_logging(role, "info")
    settings = _handed_down.get(config) or load_settings(config, os.environ, with_signing_key)
    if with_signing_key and (key := key_put_aside()):
        settings = replace(settings, signing_key=key)
    configure_logging(role, settings.log_level, settings.log_format)
    return settings, checked_catalog(settings)


def checked_catalog(settings: Settings) -> Catalog:
    AddressPolicy(settings.webhooks.allow, "webhooks.allow")
    for address in settings.signing.cold_wallets:
        SWEPT.read_address("signing.cold_wallets", address)
    catalog = Catalog(settings.networks)
    make_plan(settings.rates, catalog.asset_decimals)
    return catalog


def hand_down(config: Path | None, settings: Settings) -> None:
    """Forks of this process start with these, whatever state the file is in by then."""
    _handed_down[config] = settings
