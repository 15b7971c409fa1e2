import re

import pytest

from gateway.web.dashboard.frame.faults import beside_its_field

PAGE = """
<p class="notice bad" id="refusal" role="alert">{fault}</p>
<form method="post" action="/other"><label>Amount <input name="amount" id="other"></label></form>
<details><form method="post" action="/send"><input type="hidden" name="network" value="a">
  <label>Amount <input name="amount" id="on-a"></label>
</form></details>
<details><form method="post" action="/send"><input type="hidden" name="network" value="b">
  <label>Most amount <input name="most" id="most"></label>
  <label><span>Amount</span> <input name="amount" id="on-b"></label>
  <label>How much <select name="portion" id="portion"></select></label>
  <label>Order number <input name="invoice_id" id="order"></label>
  <label>Cap <input name="fast_cap_usd" id="cap"></label>
  <label>Who sent it <input name="answer:sender" id="sender"></label>
  <fieldset><legend>Take</legend><label><input name="asset:BTC" id="asset"></label></fieldset>
</form></details>
"""


@pytest.mark.parametrize(
    ("fault", "marked"),
    [
        ("Amount: is required.", "on-b"),
        ("How much: choose.", "portion"),
        ("Invoice_id: is too long.", "order"),
        ("Fast cap: is too low.", "cap"),
        ("Sender: is required.", "sender"),
        ("Assets: tick one.", "asset"),
        ("Network: is halted.", None),
        ("That was decided already.", None),
    ],
)
def test_a_refusal_goes_to_the_field_that_it_names_or_stays_on_top(fault, marked):
    given = PAGE.format(fault=fault)
    page = beside_its_field(given, "/send", {"network": "b"})
    if marked is None:
        assert page == given
        return
    assert re.findall(r'aria-invalid[^>]* id="([^"]+)"', page) == [marked]
    assert page.count('role="alert"') == 1
    assert re.findall("<details[^>]*>", page) == ["<details>", "<details open>"]
