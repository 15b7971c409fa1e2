"""Who a request came from."""

from collections.abc import Mapping
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

from gateway.infra.host.settings import Settings


def client_address(scope: Mapping[str, Any], settings: Settings) -> str:
    """The nearest sender that is not one of the operator's own proxies."""
    proxies = _ranges(settings.web.trusted_proxies)
    sender = _parse((scope.get("client") or [""])[0])
    forwarded = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
    # Each proxy appends its own peer, so all before the first stranger is that stranger's word.
    for hop in reversed(forwarded.decode("latin-1").split(",")):
        if sender is None or not any(sender in each for each in proxies):
            break
        if (earlier := _parse(hop[:100])) is None:
            break
        sender = earlier
    return str(sender or "unknown")


def client_group(scope: Mapping[str, Any], settings: Settings) -> str:
    """What to count a limit by: one IPv6 subscriber has a whole /64 to send from."""
    address = client_address(scope, settings)
    return str(ip_network(f"{address}/64", strict=False)) if ":" in address else address


@lru_cache(maxsize=1024)
def _parse(text: str) -> IPv4Address | IPv6Address | None:
    text = text.strip()
    # Some proxies add the port.
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


@cache
def _ranges(proxies: tuple[str, ...]) -> list[IPv4Network | IPv6Network]:
    return [ip_network(each, strict=False) for each in proxies]
