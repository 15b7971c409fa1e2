"""The amounts by which a payment can be known at an address that others pay too. No I/O.

One decimal place, worth about a hundredth of a cent, tells an amount's kind:

    1 to 4   It ends there, so it fits most forms.
    5 to 8   It has two more places, and is asked for once the short ones are taken.
    9        Likewise, but only after a restore, which has forgotten some of the others.

No amount ends in zero. So one that is cut off or rounded is nobody's, and never another payment's.
"""

import math
import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from gateway.core.money import DUST_USD, round_up, to_base_units
from gateway.networks.network import Asset

# Exchanges' forms take no more.
MOST_PLACES = 8
FEWEST_PLACES = 3
# The most that a tag may cost, once those under a cent are taken.
MOST_CENTS = 10
# What exchanges take out of a withdrawal, in thousands of the place that tells the kind:
# from 0.1 USDT, 1 TRX or 0.001 SOL.
ROUND_FEES = (*range(1, 11), 12, 15, 20, 25, 30, 40, 50)


@dataclass(frozen=True)
class Tags:
    """In the asset's base units."""

    least: int
    cent: int
    # Of the place that tells the kind, and of the last place.
    kind_step: int
    step: int
    is_after_restore: bool

    @classmethod
    def above(cls, due: Decimal, asset: Asset, usd_rate: Decimal, is_after_restore: bool) -> Self:
        decimals, most = asset.decimals, min(asset.decimals, MOST_PLACES)
        places = min(max(round(math.log10(usd_rate)) + 4, FEWEST_PLACES), most)
        return cls(
            max(to_base_units(round_up(due, decimals), decimals), asset.least_units),
            to_base_units(round_up(DUST_USD / usd_rate, decimals), decimals),
            10 ** (decimals - places),
            10 ** (decimals - min(places + 2, most)),
            is_after_restore,
        )

    @property
    def end(self) -> int:
        return self.least + MOST_CENTS * self.cent

    @property
    def round_fees(self) -> list[int]:
        return [each * 1000 * self.kind_step for each in ROUND_FEES]

    def sample(self) -> list[int]:
        """A few to try, the best first. It takes no longer however many are held."""
        dear = self.least + self.cent
        return [
            *self._draw(self.least, dear, self.kind_step, 40),
            *self._draw(self.least, dear, self.step, 160),
            *sorted(self._draw(dear, self.end, self.step, 60)),
        ]

    def every(self) -> Iterator[int]:
        """The cheapest first."""
        return filter(self._is_tag, _multiples(self.least, self.end, self.step))

    def best(self, own: Collection[int], free: int | None) -> int | None:
        """One that the payment holds already will do, unless another saves the payer a cent."""
        kept = min([each for each in own if self.least <= each < self.end], default=None)
        if kept is None or (free is not None and free < self.least + self.cent <= kept):
            return free
        return kept

    def _draw(self, first: int, end: int, step: int, count: int) -> Iterator[int]:
        among = _multiples(first, end, step)
        return filter(self._is_tag, random.sample(among, min(count, len(among))))

    def _is_tag(self, units: int) -> bool:
        kind = units // self.kind_step % 10
        if (kind == 9) != self.is_after_restore or kind == 0:
            return False
        return units % self.kind_step == 0 if kind < 5 else units // self.step % 10 != 0


def _multiples(first: int, end: int, step: int) -> range:
    return range(first + -first % step, end, step)
