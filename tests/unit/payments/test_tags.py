"""The amounts that tell payments at a shared address apart."""

from decimal import Decimal
from itertools import takewhile

import pytest

from gateway.networks.network import Asset
from gateway.payments.rules.tags import Tags

# An asset's decimals and price, and the places of its short and long amounts.
COINS = [
    (6, "1.0002", 4, 6),
    (6, "0.9997", 4, 6),
    (6, "0.25", 3, 5),
    (6, "0.316", 3, 5),
    (9, "100", 6, 8),
    (9, "316", 6, 8),
    (9, "390", 7, 8),
    (18, "1", 4, 6),
]


def tags_for(decimals, usd, is_after_restore=False):
    rate = Decimal(usd)
    return Tags.above(25 / rate, Asset("COIN", decimals), rate, is_after_restore)


@pytest.mark.parametrize(("decimals", "usd", "short", "long"), COINS)
def test_a_thousand_cost_under_a_cent_and_none_is_another_cut_off(decimals, usd, short, long):
    tags = tags_for(decimals, usd)
    every = set(tags.every())
    costs = [Decimal(each).scaleb(-decimals) * Decimal(usd) - 25 for each in sorted(every)]
    assert len(list(takewhile(lambda cost: 0 <= cost < Decimal("0.01"), costs))) >= 1000
    assert costs[-1] < Decimal("0.1001")

    def places(units):
        return -Decimal(units).scaleb(-decimals).normalize().as_tuple().exponent

    assert set(map(places, every)) == {short, long}
    assert places(tags.sample()[0]) == short
    assert set(tags.sample()) <= every
    for kept in range(long):
        step = 10 ** (decimals - kept)
        cut = {each // step * step for each in every if each % step}
        assert not every & {*cut, *(each + step for each in cut)}
    assert not every & set(tags_for(decimals, usd, is_after_restore=True).every())


@pytest.mark.parametrize(
    ("own", "free", "best"),
    [
        ([], 25_004_300, 25_004_300),
        ([25_000_100], 25_004_300, 25_000_100),
        ([24_990_100, 26_000_100], 25_004_300, 25_004_300),
        ([25_050_100], 25_004_300, 25_004_300),
        ([25_050_100], 25_020_100, 25_050_100),
        ([25_050_100], None, 25_050_100),
        ([24_990_100], None, None),
    ],
)
def test_a_payment_keeps_its_amount_while_that_fits(own, free, best):
    assert tags_for(6, "1").best(own, free) == best
