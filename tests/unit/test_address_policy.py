"""Only the judgement is tested here. Nothing is connected to."""

import pytest

from gateway.infra.net.address_policy import AddressPolicy

POLICY = AddressPolicy([], "allow")


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
        *("169.254.1.1", "224.0.0.1", "255.255.255.255", "192.0.0.100", "::", "::1", "fe80::1"),
        *(
            "fd00::1",
            "ff02::1",
            "::ffff:10.0.0.1",
            "64:ff9b::10.0.0.1",
            "2002:a00:1::",
            "::10.0.0.1",
        ),
    ],
)
def test_an_address_that_is_not_public_is_refused(address):
    assert not POLICY.allows_address(address)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800::1", "64:ff9b::93.184.216.34"])
def test_a_public_address_is_allowed(address):
    assert POLICY.allows_address(address)
