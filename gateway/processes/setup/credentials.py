"""Secret headers for the services that steps call.

They are kept out of the diagrams, which the whole team can read and export. Each is sent to one
origin only, so no diagram can direct it elsewhere.
"""

import re
from datetime import datetime
from urllib.parse import urlsplit

from msgspec import Struct

from gateway.core.errors import Invalid, NotFound
from gateway.core.ids import new_id
from gateway.core.validation import check_url
from gateway.infra.db.unit import Unit
from gateway.infra.installation.secrets import Vault

_SET_BY_THE_GATEWAY = re.compile(r"host|connection|idempotency-key|(content|accept|transfer)-.*")


class Credential(Struct):
    id: str
    origin: str
    header: str
    sealed_value: str


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower()
    return f"{parts.scheme}://{host.removesuffix(':443' if parts.scheme == 'https' else ':80')}"


async def save_credential(
    unit: Unit, vault: Vault, store_id: str, url: str, header: str, value: str, now: datetime
) -> str:
    """Returns the origin."""
    origin, header = origin_of(check_url("service", url)), header.lower().removesuffix(":")
    if not re.fullmatch(r"[a-z0-9_-]{1,60}", header) or _SET_BY_THE_GATEWAY.fullmatch(header):
        raise Invalid("header", "must be a name such as Authorization or X-API-Key")
    if not re.fullmatch(r"[ -~]+", value):
        raise Invalid("value", "must be one line of ASCII")
    await unit.execute(
        """
        INSERT INTO process_credential (id, store_id, origin, header, sealed_value)
        VALUES (%(id)s, %(store_id)s, %(origin)s, %(header)s, %(sealed)s)
        ON CONFLICT (store_id, origin, header) DO UPDATE SET sealed_value = excluded.sealed_value
        """,
        id=new_id("crd", now),
        store_id=store_id,
        origin=origin,
        header=header,
        sealed=vault.seal(value.encode(), f"{store_id} {origin}"),
    )
    return origin


async def credentials_of(unit: Unit, store_id: str) -> list[Credential]:
    sql = "SELECT {fields} FROM process_credential WHERE store_id = %(id)s ORDER BY origin, header"
    return await unit.rows(Credential, sql, id=store_id)


async def headers_for(unit: Unit, vault: Vault, store_id: str, url: str) -> dict[str, str]:
    return {
        each.header: vault.unseal(each.sealed_value, f"{store_id} {each.origin}").decode()
        for each in await credentials_of(unit, store_id)
        if each.origin == origin_of(url)
    }


async def remove_credential(unit: Unit, store_id: str, credential_id: str) -> Credential:
    sql = """
        DELETE FROM process_credential
        WHERE id = %(id)s AND store_id = %(store_id)s
        RETURNING {fields}
    """
    if credential := await unit.row(Credential, sql, id=credential_id, store_id=store_id):
        return credential
    raise NotFound("credential")
