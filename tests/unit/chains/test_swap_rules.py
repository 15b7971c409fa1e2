from decimal import Decimal
from types import SimpleNamespace

import pytest

from gateway.clearing.settlements.lots import Lot
from gateway.clearing.swaps.sharing import share_out
from gateway.core.errors import Invalid
from gateway.networks.catalog import Catalog
from gateway.networks.converting import SwapChoice
from gateway.networks.evm import addresses, calls, converters
from gateway.networks.evm.network import EvmNetwork

WALLET = "0xBcd4042DE499D14e55001CcbB24a551F3b954096"
NODE = {"rpc_url": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("lots", "releases", "shared"),
    [
        # Each is a height and an amount. A share is a lot's number and an amount.
        ([(1, 2), (2, 3)], [(2, 5)], [[(0, 2), (1, 3)]]),
        ([(2, 3), (1, 2)], [(5, 3), (6, 2)], [[(1, 2), (0, 1)], [(0, 2)]]),
        # A gift leaves with the first, and the second is not taken for it.
        ([(1, 2), (7, 3)], [(5, 4), (8, 3)], [[(0, 2)], [(1, 3)]]),
        ([], [(5, 4)], [[]]),
    ],
)
def test_releases_are_shared_out_over_what_came_before_them(lots, releases, shared):
    place = {"network": "base", "asset": "ETH", "store_id": "", "wallet_id": ""}
    came = [
        Lot(payment_id=str(number), block_height=height, amount=Decimal(amount), **place)
        for number, (height, amount) in enumerate(lots)
    ]
    left = [SimpleNamespace(id=h, block_height=h, amount=Decimal(n)) for h, n in releases]
    found = share_out(came, left).values()
    assert [[(int(lot.payment_id), amount) for lot, amount in each] for each in found] == shared


def test_a_converters_address_does_not_depend_on_the_configs_order():
    networks = list(Catalog({"ethereum": NODE, "polygon": NODE, "base": NODE}).values())
    choice = SwapChoice("USDC", Decimal(1), 3600)
    made = {EvmNetwork.converter_for(WALLET, choice, e)[0] for e in (networks, networks[::-1])}
    assert len(made) == 1


def test_the_converters_code_never_changes():
    """Issued addresses pay an address that is made from it."""
    assert addresses.keccak(converters.CODE).hex()[:16] == "1a3c56db02871d6b"


def test_terms_that_hide_their_routes_are_not_described():
    terms = converters.encode_terms(WALLET, SwapChoice("USDC", Decimal("0.25"), 2700), [])
    assert "a band of 0.25% and a wait of 45 minutes" in next(converters.described(terms))
    hidden = terms.replace(calls.as_words(128), calls.as_words(160)) + calls.as_words(0)
    with pytest.raises(Invalid):
        next(converters.described(hidden))


@pytest.mark.parametrize(
    "pools",
    [{"ETH": {"USDC": WALLET}}, {"USDC": {"USDC": WALLET}}, {"DAI": {"ETH": WALLET}}, {"USDC": 1}],
)
def test_a_pool_that_cannot_be_is_named(pools):
    with pytest.raises(Invalid, match=r"networks\.base\.pools"):
        Catalog({"base": NODE | {"pools": pools}})


def test_a_presets_pool_can_be_switched_off():
    assert Catalog({"base": NODE | {"pools": {"usdc": {"eth": ""}}}})["base"].pools == {}


@pytest.mark.parametrize(
    ("call", "is_free"),
    [
        (converters.swap(WALLET, None), True),
        (converters.deployment("0x00"), True),
        (calls.Call(WALLET, converters.pass_on(WALLET, None).data, 1), False),
        (converters.call_to(WALLET, "approve(address,uint256)", WALLET, 1), False),
        (calls.Call(addresses.DEPLOYMENT_PROXY, "0x00"), False),
    ],
)
def test_only_a_converters_own_calls_pass_the_ceiling_as_fees(call, is_free):
    assert converters.only_uses_gas(call) is is_free
