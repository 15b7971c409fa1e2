"""How the person at the page reads amounts."""

import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal, localcontext
from functools import lru_cache

from babel import dates, localedata, numbers

from checkout_ui.languages import choose_language
from checkout_ui.model import Money

# 1875 to some readers and 1.875 to others, whatever language their browser is set to.
_TWO_READINGS = re.compile(
    r"(?<![0-9.,])(?<![0-9][\s'\u2019])[1-9][0-9]{0,2}[.,][0-9]{3}(?![0-9.,])"
)


@dataclass(frozen=True)
class Reader:
    language: str = "en"
    # With the region, as Mexico and Spain share words but not a decimal mark.
    locale: str = "en"

    def money(self, money: Money) -> str:
        return _format(money, self.locale)

    def typable(self, amount: str) -> str:
        """With the locale's decimal mark and no grouping."""
        return amount.replace(".", numbers.get_decimal_symbol(self.locale))

    def moment(self, moment: datetime) -> str:
        """With the name of its time zone."""
        return f"{dates.format_date(moment, 'long', self.locale)}, {moment:%H:%M %Z}"

    def sign_of(self, currency: str) -> str:
        return numbers.get_currency_symbol(currency, self.locale)


def for_wallets(money: Money) -> str:
    """With a dot in every language, as a wallet may read a comma as grouping."""
    return _with_one_reading(money.amount, money)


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
            text = numbers.format_currency(
                amount, money.currency, locale=locale, decimal_quantization=False
            )
        else:
            number = numbers.format_decimal(amount, locale=locale, decimal_quantization=False)
            text = f"{number}\N{NO-BREAK SPACE}{money.currency}"
    return _with_one_reading(text, money)


def _with_one_reading(text: str, money: Money) -> str:
    """Three places get a fourth, and whole thousands lose their mark."""
    if Decimal(money.amount) < 1000:
        return _TWO_READINGS.sub(r"\g<0>0", text)
    return _TWO_READINGS.sub(lambda found: re.sub("[.,]", "", found[0]), text)
