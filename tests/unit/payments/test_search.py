import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.payments.search.words import folded, other_cases, pieces_of

HASH = "ab12" * 16
ADDRESS = "c0ffee" * 6 + "beef"


@pytest.mark.parametrize(
    ("typed", "pieces"),
    [
        ("#ORD-2027-10482", ["ord-2027-10482"]),
        (" \u200b“ORD-10482”.\n", ["ord-10482"]),
        ("Order #10482", ["10482"]),
        ("Order form", ["order form"]),
        ("INV/2027/001", ["inv/2027/001"]),
        ("https://shop.example/orders/5", ["https://shop.example/orders/5"]),
        ("Blue \u00a0 mug", ["blue mug"]),
        ("CRE\u0300ME", ["crème"]),
        ('"Lee, Ann" <Ann@Example.com>', ["ann@example.com"]),
        ("mailto:ann@example.com?subject=Hi", ["ann@example.com"]),
        (f"0x{HASH.upper()}", [HASH]),
        (f"https://explorer.example/tx/0x{HASH}#eventlog", [HASH]),
        (f"explorer.example/#/transaction/{HASH}/", [HASH]),
        (f"ethereum:0x{ADDRESS}@1?value=1e18", [ADDRESS]),
        (f"ethereum:0x{'1' * 40}@1/transfer?address=0x{ADDRESS}&uint256=5", [ADDRESS]),
        ("0xC0ff…beef", ["0xc0ff", "beef"]),
        ("#", ["#"]),
        (" \x00", []),
    ],
)
def test_what_people_paste_is_read_as_what_they_mean(typed, pieces):
    assert pieces_of(typed) == pieces


@given(st.text("aAiIİ\u0131ς\u03c3ΣßẞéÉжЖ\u212a\u00a0\u3000张", max_size=6))
def test_an_entry_that_waits_is_folded_as_a_sheet_is(text):
    as_the_database_does = text.encode().lower().decode()
    cases = str.maketrans(other_cases(folded(text)))
    assert as_the_database_does.translate(cases) == folded(text)
