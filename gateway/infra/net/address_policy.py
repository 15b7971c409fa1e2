"""Which addresses a URL that a merchant gave may lead to. No I/O."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from gateway.core.errors import Invalid

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Not public, though some Python versions say that they are. The last is Azure's host agent.
_NOT_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "2002::/16", "168.63.129.16/32")))


class AddressPolicy:
    """Public addresses, and the hosts and ranges that the operator names."""

    def __init__(self, allowed: Iterable[str], setting: str) -> None:
        self._hosts: set[str] = set()
        self._ranges: list[IPv4Network | IPv6Network] = []
        for entry in allowed:
            name = entry.strip().lower().rstrip(".")
            try:
                self._ranges.append(ip_network(name, strict=False))
            except ValueError:
                if not name or set(name) & set("/:* "):
                    raise Invalid(
                        setting, f"{entry!r} is neither a host name nor a range like 10.0.0.0/8"
                    ) from None
                self._hosts.add(name)

    def allows_host(self, host: str) -> bool:
        return host.lower().rstrip(".") in self._hosts

    def allows_address(self, text: str) -> bool:
        address = ip_address(text)
        if isinstance(address, IPv6Address):
            embedded = IPv4Address(int(address) & 0xFFFF_FFFF) if address in _NAT64 else None
            address = address.ipv4_mapped or embedded or address
        if any(address in allowed for allowed in self._ranges):
            return True
        return (
            address.is_global
            and not address.is_multicast
            and (address.version == 4 or address in _GLOBAL_UNICAST)
            and not any(address in network for network in _NOT_PUBLIC)
        )
