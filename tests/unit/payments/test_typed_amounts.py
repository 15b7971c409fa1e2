from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkout_ui.languages import LANGUAGES
from checkout_ui.model import Money
from checkout_ui.reader import for_wallets, reader_for
from gateway.cli.main import init
from gateway.core.errors import Invalid
from gateway.core.money import TwoReadings, plain, read_typed, readable, unmistakable

READINGS = {
    "1234.56": [
        *("1.234,56", "1,234.56", "1234,56", "1 234,56", "1'234.56", "1\u2019234.56"),
        *("1\u202f234,56\xa0€", " eur 1234.56\r\n", "\u200e+1234.560"),
        *("\u0661\u066c\u0662\u0663\u0664\u066b\u0665\u0666", "१२३४.५६"),
        "\uff11\uff0c\uff12\uff13\uff14\u3002\uff15\uff16",
    ],
    "1500": ["1500", "1 500", "1'500", "1.500,00", "1,500.", "1.500,-"],
    "1.5": ["1,5", "1.50", "1,5000", "\u0661\u066b\u0665\u0660\u0660"],
    "0.5": [".5", ",5", "0,500", "0.500"],
    "1234567": ["1,234,567", "1.234.567", "12,34,567"],
    "1234.567": ["1234,567", "1.234,567", "1 234.567"],
    "0": ["0", "0,00"],
}


def test_an_amount_is_read_as_people_of_any_country_type_it():
    for meant, spellings in READINGS.items():
        for typed in spellings:
            assert read_typed("amount", typed, "EUR", "€") == Decimal(meant), typed
    assert read_typed("change", "\u22121,5", signed=True) == Decimal("-1.5")


@pytest.mark.parametrize(
    ("typed", "thousands", "fraction"),
    [
        ("1,500", "1500", "1.50"),
        ("1.500 €", "1500", "1.50"),
        ("0999.875", "999875", "999.8750"),
        ("\uff11\uff0c\uff10\uff10\uff10", "1000", "1.00"),
    ],
)
def test_an_amount_with_two_readings_is_refused_with_a_way_to_type_each(typed, thousands, fraction):
    with pytest.raises(TwoReadings, match=f"Type {thousands} if .* or {fraction} if"):
        read_typed("amount", typed, "€")
    assert read_typed("amount", thousands) == 1000 * read_typed("amount", fraction)


def test_the_options_of_init_are_read_in_the_same_way():
    given = init.make_context("init", ["--tolerance-percent", "0,5 %"]).params
    assert given["tolerance_percent"] == Decimal("0.5")
    with pytest.raises(TwoReadings):
        init.make_context("init", ["--tolerance-cap", "1.500"])


def test_what_is_no_amount_is_refused():
    slips = ["1 5", "1,23.45", "1.2.3", "1,234,56", "1.234,567.8", "1,234 567", "1'5", "5-"]
    for typed in ["", ".", "€", "-1", "1e3", "NaN", "2²", "½", "$5", 16 * "9", 101 * "0", *slips]:
        with pytest.raises(Invalid, match=r"^amount: must"):
            read_typed("amount", typed, "€")


@given(
    st.integers(1, 9999) | st.integers(1, 10**12),
    st.sampled_from([0, 2, 3, 4]),
    st.sampled_from([*LANGUAGES, "de-CH", "de-AT", "en-IN", "es-MX", "pt-PT", "fr-CH"]),
    st.sampled_from(["USDC", "EUR", "JPY", "KWD"]),
)
def test_whatever_is_shown_has_one_reading_and_can_be_typed_back(digits, places, header, currency):
    amount, reader = Decimal(digits).scaleb(-places), reader_for(header)
    money = Money(plain(amount), currency, currency != "USDC")
    on_the_dashboard = unmistakable(f"{amount:,f}")
    for shown in (reader.money(money), for_wallets(money), on_the_dashboard, readable(amount)):
        assert read_typed("amount", shown, currency, reader.sign_of(currency)) == amount
