import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from babel.messages.extract import extract_from_dir
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from checkout_ui import colours
from checkout_ui.languages import CATALOGUE_FOLDER, LANGUAGES, read_catalogue
from checkout_ui.model import (
    Checkout,
    Deposit,
    Money,
    NetworkOption,
    Payee,
    Quote,
    Receipt,
    Repayment,
    Store,
)
from checkout_ui.qr import qr_code
from checkout_ui.reader import ENGLISH, reader_for
from checkout_ui.render import STATIC_FOLDER, render_checkout, render_receipt, render_receipt_mail
from checkout_ui.situation import situation_of
from gateway.web.payer.waiting_time import wait_for
from tests.support.situations import cells
from tests.support.story import Story

TEMPLATES = CATALOGUE_FOLDER.parent / "templates"
ADDRESS = "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu"
URI = f"bitcoin:{ADDRESS}?amount=0.00001"
QUOTE = Quote("bitcoin", "Bitcoin", Money("0.00001", "BTC"), ADDRESS, URI, URI, 900)
NOTHING = Money("0.00", "EUR", True)
WAITING = Checkout(
    reference_id="pay_1",
    stamp="1.0",
    store=Store("<i>Tea</i>", True, None, None, "mailto:tea@example.com"),
    description="<i>Green</i>",
    total=Money("1234.50", "EUR", True),
    filled=NOTHING,
    remaining=Money("1234.50", "EUR", True),
    status="PENDING",
    closed_reason=None,
    paid=False,
    seconds_left=3600,
    return_url=None,
    quote=QUOTE,
    deposits=[],
    options={"BTC": [NetworkOption("bitcoin", "Bitcoin", 1200)]},
    qr_code=qr_code(URI),
)


def deposits(status, late=False, wait=None):
    return [Deposit(QUOTE.due, "Bitcoin", status, late, wait, "https://explorer.example/tx/1")]


# Beside the table's, which has a network to offer and a payer who is not choosing.
CHOOSING = [
    ("choose_asset", {"is_choosing": True}),
    ("choose_network", {"is_choosing": True, "chosen_asset": "BTC"}),
    ("unavailable", {"quote": None, "options": {}}),
    ("unavailable", {"quote": replace(QUOTE, seconds_left=0), "options": {}}),
]


def test_every_cell_of_the_table_has_its_view_and_its_notes():
    wrong = {
        cell.name: found
        for cell in cells()
        if (found := situation_of(cell.page))[:2] != (cell.view, tuple(cell.notes))
    }
    assert wrong == {}
    assert all(cell.page.paid for cell in cells() if cell.view == "paid")


def test_each_view_renders_in_each_language_and_only_one_asks_for_money():
    pages = [(view, replace(WAITING, **changes)) for view, changes in CHOOSING]
    pages += {(cell.view, *cell.notes): (cell.view, cell.page) for cell in cells()}.values()
    assert {view for view, _ in pages} == {p.stem for p in (TEMPLATES / "situations").iterdir()}
    for view, page in pages:
        for language in LANGUAGES:
            html = render_checkout("", replace(page, store=WAITING.store), reader_for(language))
            assert f'data-situation="{view}"' in html and f'lang="{language}"' in html
            assert ('id="address"' in html) == (view == "send")
            assert "<i>" not in html and "style=" not in html


@pytest.mark.parametrize(
    ("cell", "said", "unsaid"),
    [
        ("pay 60; no refund; quote run out", "$40.00 is still to pay", "stay on this page"),
        ("send 100, orphan; no refund; quote run out", "dropped your", "stay on this page"),
        ("pay 100; all sent; no quote", "This payment was refunded", "Paid"),
        ("pay 100; all reserved; no quote", "refund is being prepared", "was refunded"),
        ("pay 130; 30 sent; no quote", "Refunded", "Contact"),
        ("pay 60, expire; all sent; no quote", "sent your money back", "Contact"),
        ("pay 100, pay 100; no refund; no quote", "$100.00 more than was due", "Refund"),
        ("pay 100, reorg, orphan, confirm; no refund; no quote", "is back", "dropped your"),
        ("off 100; no refund; valid quote", "does not take OFF", "Confirmed"),
    ],
)
def test_what_the_payer_is_told(cell, said, unsaid):
    (page,) = [each.page for each in cells() if each.name == cell]
    html = render_checkout("", page, reader_for("en"))
    assert said in html and unsaid not in html


@pytest.mark.parametrize(
    ("is_steady", "block_seconds", "required", "depth", "waited", "words", "good_for"),
    [
        (True, 2, 571, 2, 0, "About 19 min left", 60),
        # The tip has stood still, and the clock has not.
        (True, 2, 571, 2, 610, "About 9 min left", 50),
        (True, 2, 571, 2, -900, "About 19 min left", 60),
        (True, 2, 571, 2, 1090, "Under a minute left", 40),
        (True, 2, 571, 2, 1135, "A few seconds left", 22),
        (True, 2, 571, 999, 1157, "Slower than usual", 0),
        (True, 0.25, 5, 1, 0, "A few seconds left", 17),
        (False, 600, 6, 2, 3000, "About 40 min left", 3015),
        (False, 600, 6, 5, 6015, "Slower than usual", 0),
        (False, 600, 6, 6, 60, "Slower than usual", 0),
        # A network that is read without blocks.
        (None, 57, 1, 1, 7, "Under a minute left", 40),
        (None, 13, 1, 1, 29, "Slower than usual", 0),
    ],
)
def test_the_time_left(is_steady, block_seconds, required, depth, waited, words, good_for):
    story = Story()
    (mined,) = story.mine(story.send("100"), blocks=1).deposits
    mined = structs.replace(mined, required_confirmations=required)
    network = SimpleNamespace(
        has_blocks=is_steady is not None, has_steady_clock=is_steady, block_seconds=block_seconds
    )
    now = story.now + timedelta(seconds=waited)
    wait = wait_for(mined, network, mined.block_height + depth - 1, now)
    page = replace(WAITING, remaining=NOTHING, deposits=deposits("confirming", wait=wait))
    html = render_checkout("", page, reader_for("en"))
    assert f">{words}<" in html and f'data-waits-good-for="{good_for}"' in html


def test_a_small_amount_in_german_keeps_its_dot_in_the_uri_and_the_copied_text():
    html = render_checkout("", WAITING, reader_for("de-DE"))
    assert f'href="{URI}"' in html
    assert re.search(r'id="amount"[^>]*>(.*?)<', html)[1] == "0.00001"
    assert "0,00001\xa0BTC senden" in html and "1.234,50\xa0€" in html


def test_three_places_get_a_fourth_in_the_heading_and_in_the_copied_text():
    page = replace(WAITING, quote=replace(QUOTE, due=Money("1.875", "USDC")))
    html = render_checkout("", page, reader_for("de-DE"))
    assert re.search(r'id="amount"[^>]*>(.*?)<', html)[1] == "1.8750"
    assert "1,8750\xa0USDC senden" in html


@pytest.mark.parametrize("language", LANGUAGES[1:])
def test_every_catalogue_is_complete(language):
    options = {"**": {"newstyle_gettext": "true", "silent": "false"}}
    found = extract_from_dir(TEMPLATES, [("**", "jinja2.ext:babel_extract")], options)
    catalogue = read_catalogue(language)
    assert set(catalogue) == {message for _, _, message, *_ in found}

    # A translation is not escaped, so it may bring no markup of its own.
    special = re.compile(r'%\(\w+\)s|</?\w+>|[%<>&"]')
    for message, translation in catalogue.items():
        assert sorted(special.findall(translation)) == sorted(special.findall(message))


def test_every_catalogue_is_offered():
    assert sorted(path.stem for path in CATALOGUE_FOLDER.iterdir()) == sorted(LANGUAGES[1:])


@pytest.mark.parametrize(
    ("header", "language", "written"),
    [
        ("", "en", "€12,345.50"),
        ("ja, de;q=0.5, fr;q=0.8", "fr", "12\u202f345,50\xa0€"),
        ("es-ES,es;q=0.9", "es", "12.345,50\xa0€"),
        ("es-MX", "es", "EUR12,345.50"),
        ("pt-BR", "pt", "€\xa012.345,50"),
        ("zh-Hant-TW, en", "zh", "€12,345.50"),
        ("DE-xx", "de", "12.345,50\xa0€"),
        ("de;q=0, *", "en", "€12,345.50"),
        ("de;q=nan,../..,\0", "en", "€12,345.50"),
    ],
)
def test_the_browser_chooses_the_language_and_how_money_is_written(header, language, written):
    reader = reader_for(header)
    assert (reader.language, reader.money(Money("12345.50", "EUR", True))) == (language, written)


def test_money_is_never_rounded_for_display():
    write = reader_for("en").money
    assert write(Money("100000000000000.000000000000000001", "ETH")) == (
        "100,000,000,000,000.000000000000000001\xa0ETH"
    )
    assert write(Money("1.234", "IQD", True)) == "IQD1.2340"


@given(st.binary(min_size=3, max_size=3))
def test_text_can_be_read_whatever_the_stores_colour(channels):
    brand, label, *accents = re.findall("#[0-9a-f]{6}", colours.brand_styles(f"#{channels.hex()}"))
    assert colours.contrast(brand, label) >= 4.5
    styles = (STATIC_FOLDER / "tillwatch.css").read_text().replace("#fff;", "#ffffff;")
    backgrounds = re.findall("--(?:page|card|inset): (#[0-9a-f]{6})", styles)
    for accent, theme in zip(accents, (backgrounds[:3], backgrounds[3:]), strict=True):
        assert min(colours.contrast(accent, background) for background in theme) >= 4.5


@pytest.mark.parametrize(("status", "words"), [("paid", "has been paid"), ("pending", "not been")])
def test_a_receipt_shows_its_payee_and_its_refunds(status, words):
    refunds = [Repayment(QUOTE.due, "Bitcoin", is_sent) for is_sent in (True, False)]
    paid_at, payee = datetime(2030, 1, 31, tzinfo=UTC), Payee("Stall", status)
    receipt = Receipt("pay_1", "7", "Green tea", WAITING.total, paid_at, [], refunds, payee)

    page = render_receipt("", WAITING.store, receipt, ENGLISH)
    mail = render_receipt_mail("https://pay.example/1", WAITING.store, receipt, ENGLISH)

    for text in (page, mail):
        assert all(each in text for each in (words, "Green tea", WAITING.store.support_url))
    assert "Refunded" in page and "Refund under way" in page
