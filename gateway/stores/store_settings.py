"""Changing what an owner may change about a store. Payments keep the terms they were made with."""

import re
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import asdict

from gateway.core.errors import Invalid
from gateway.core.validation import check_url
from gateway.infra.db.unit import Unit, as_json
from gateway.stores.accounts import clean_email
from gateway.stores.sites import read_list
from gateway.stores.stores import NewStore, ScreeningPolicy, SignatureLimits, load_store

MAX_SCREENING_SECONDS = 7 * 86400


class Presentation(Struct):
    expiry_seconds: int
    return_hosts: list[str]
    colour: str | None
    support: str | None


def read_colour(text: str | None) -> str | None:
    if text is None:
        return None
    match = re.fullmatch(r"#?([0-9a-f]{3}|[0-9a-f]{6})", text.lower())
    if not match:
        raise Invalid("colour", "must look like #3451d1")
    return "#" + (match[1] if len(match[1]) == 6 else "".join(2 * digit for digit in match[1]))


def read_support(text: str | None) -> str | None:
    if text is None:
        return None
    with suppress(Invalid):
        return clean_email(text.removeprefix("mailto:"))
    with suppress(Invalid):
        return check_url("support", text)
    raise Invalid(
        "support contact", "must be an email address, or a link that begins with https://"
    )


def read_return_hosts(text: str) -> list[str]:
    """Host names or whole URLs."""
    return read_list("return hosts", text, _host_of)


def _host_of(field: str, entry: str) -> str:
    host = None
    with suppress(ValueError):
        host = urlsplit(entry if "//" in entry else f"//{entry}").hostname
    if not host or not re.fullmatch(r"[\w.:-]{1,253}", host):
        raise Invalid(field, f"{entry[:60]} is not a host name such as shop.example")
    return host


async def update_store(unit: Unit, store_id: str, terms: NewStore, rest: Presentation) -> None:
    await unit.execute(
        """
        UPDATE store
        SET name = %(name)s,
            currency = %(currency)s,
            time_zone = %(time_zone)s,
            tolerance_percent = %(tolerance_percent)s,
            tolerance_cap = %(tolerance_cap)s,
            assets = %(assets)s,
            expiry_seconds = %(expiry_seconds)s,
            return_hosts = %(return_hosts)s,
            colour = %(colour)s,
            support = %(support)s
        WHERE id = %(id)s
        """,
        id=store_id,
        **asdict(terms),
        **asdict(rest),
    )


async def keep_closed_months(unit: Unit, store_id: str, now: datetime) -> None:
    """Call it before the time zone or the currency is changed."""
    sql = "SELECT created_at FROM store WHERE id = %(id)s FOR NO KEY UPDATE"
    (opened_at,) = await unit.column(datetime, sql, id=store_id)
    eras = (await load_store(unit, store_id)).calendar.eras_after_change(opened_at, now)
    sql = "UPDATE store SET eras = %(eras)s WHERE id = %(id)s"
    await unit.execute(sql, id=store_id, eras=as_json(eras))


async def restate_closed_months(unit: Unit, store_id: str) -> None:
    """They take the present time zone and currency."""
    await unit.execute("UPDATE store SET eras = '[]' WHERE id = %(id)s", id=store_id)


async def switch_processes(unit: Unit, store_id: str, is_on: bool) -> bool:
    """False if it was so already."""
    sql = "UPDATE store SET has_processes = %(on)s WHERE id = %(id)s AND has_processes <> %(on)s"
    return bool(await unit.execute(sql, id=store_id, on=is_on))


async def set_screening(unit: Unit, store_id: str, policy: ScreeningPolicy | None) -> None:
    """None switches screening off. What is held already keeps its deadline and its outcome."""
    if policy and not 1 <= policy.deadline_seconds <= MAX_SCREENING_SECONDS:
        raise Invalid("deadline", "must be from 1 second to 7 days")
    sql = "UPDATE store SET screening = %(policy)s WHERE id = %(id)s"
    await unit.execute(sql, id=store_id, policy=policy and as_json(policy))


async def set_signature_limits(unit: Unit, store_id: str, limits: SignatureLimits | None) -> None:
    if limits:
        for field, amount in (
            ("least price", limits.least_price),
            ("gas per payment", limits.gas_per_payment),
        ):
            if amount <= 0:
                raise Invalid(field, "must be above zero")
        if limits.gas_per_day < limits.gas_per_payment:
            raise Invalid("gas per day", "must be at least the gas per payment")
    sql = "UPDATE store SET signature_limits = %(limits)s WHERE id = %(id)s"
    await unit.execute(sql, id=store_id, limits=limits and as_json(limits))
