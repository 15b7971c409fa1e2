import pytest

from gateway.core.errors import Invalid
from gateway.networks.evm.addresses import parse_address

# From EIP-55.
ADDRESS = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"


@pytest.mark.parametrize(
    "typed", [ADDRESS, ADDRESS.lower(), ADDRESS.upper(), f" {ADDRESS[2:]}\r\n"]
)
def test_an_address_is_read_however_it_is_typed(typed):
    assert parse_address("wallet", typed) == ADDRESS


@pytest.mark.parametrize(
    ("typed", "cause"),
    [(ADDRESS[:-1] + "D", "checksum"), (ADDRESS[:-1], "40 hexadecimal"), (64 * "a", "private key")],
)
def test_a_wrong_address_is_refused_without_being_repeated(typed, cause):
    with pytest.raises(Invalid, match=cause) as error:
        parse_address("wallet", typed)
    assert typed not in str(error.value)
