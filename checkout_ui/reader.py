"""How the person at the page reads and writes amounts."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal, localcontext
from functools import lru_cache

from babel import localedata, numbers

from checkout_ui.languages import choose_language
from checkout_ui.model import Money

_TYPED_AMOUNT = re.compile(r"[0-9]+[.,]?[0-9]*|[.,][0-9]+")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?P<mark>[.,])[0-9]{3}")


@dataclass(frozen=True)
class Reader:
    language: str = "en"
    # With the region, as Mexico and Spain share words but not a decimal mark.
    locale: str = "en"

    def money(self, money: Money) -> str:
        return _format(money, self.locale)

    @property
    def decimal_mark(self) -> str:
        return numbers.get_decimal_symbol(self.locale)

    def read_amount(self, typed: str) -> str | None:
        """With a dot. Either mark may be typed, as keypads differ, unless it could be grouping."""
        typed = unicodedata.normalize("NFKC", typed).strip()
        grouped = _MAYBE_THOUSANDS.fullmatch(typed)
        if not _TYPED_AMOUNT.fullmatch(typed) or (grouped and grouped["mark"] != self.decimal_mark):
            return None
        return typed.replace(",", ".")


ENGLISH = Reader()


@lru_cache(maxsize=1024)
def reader_for(accept_language: str) -> Reader:
    language, region = choose_language(accept_language)
    regional = f"{language}_{region}"
    return Reader(language, regional if regional in _known_locales() else language)


@lru_cache(maxsize=1)
def _known_locales() -> frozenset[str]:
    return frozenset(localedata.locale_identifiers())


@lru_cache(maxsize=4096)
def _format(money: Money, locale: str) -> str:
    """Never rounded: Babel would cut to the locale's usual places, and Python to 28 digits."""
    amount = Decimal(money.amount)
    with localcontext(prec=len(money.amount) + 10):
        if money.is_fiat:
            return numbers.format_currency(
                amount, money.currency, locale=locale, decimal_quantization=False
            )
        number = numbers.format_decimal(amount, locale=locale, decimal_quantization=False)
    return f"{number}\N{NO-BREAK SPACE}{money.currency}"
