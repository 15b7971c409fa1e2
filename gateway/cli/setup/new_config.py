"""The settings file that a new installation begins with."""

from contextlib import suppress
from importlib.resources import files
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import tomlkit


def new_config(public_url: str | None, database_url: str | None) -> str:
    document: Any = tomlkit.parse((files("gateway.cli.setup") / "tillwatch.toml").read_text())
    if public_url:
        document["public_url"] = public_url
        document["web"].update(_listener_for(public_url))
    if database_url:
        document["database_url"] = database_url
    return tomlkit.dumps(document)


def _listener_for(public_url: str) -> dict[str, str | int]:
    """Plain HTTP to a port of its own reaches the gateway itself. All else is a proxy's."""
    parts = urlsplit(public_url)
    if parts.scheme != "http" or parts.port in (None, 80) or parts.path.strip("/"):
        return {}
    listener: dict[str, str | int] = {"port": parts.port}
    with suppress(ValueError):
        if (host := ip_address(parts.hostname or "")).is_loopback:
            listener["host"] = str(host)
    return listener
