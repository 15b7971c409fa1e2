from decimal import Decimal

import pytest
from msgspec.structs import replace

from gateway.core.errors import Conflict, Invalid
from gateway.payments.follow_ups.refunds import Refundable
from gateway.payments.rules.aggregator import Accept, Cancel
from gateway.payments.rules.model import Rate
from gateway.stores.fast_limits import read_usd
from gateway.stores.stores import NewStore
from tests.support.story import Story


def in_one_block(story, *amounts, **fields):
    names = [story.send(amount, **fields) for amount in amounts]
    story.mine(*names, blocks=1)
    return names[0]


def state(story):
    payment = story.payment
    return payment.status, payment.is_paid, payment.is_final, payment.at_risk_usd


def test_a_small_payment_is_paid_after_the_few_blocks_and_final_after_all():
    story = Story(fast_up_to="100")
    story.fast_confirmations = 2
    name = story.send("100")
    assert story.payment.deposits[0].required_confirmations == 2
    assert story.mine(name, blocks=1).status == "PENDING"
    paid = story.mine(blocks=1)
    assert state(story) == ("FILLED", True, False, 100)
    assert Refundable(paid, []).left == {}

    story.wait(minutes=1)
    final = story.mine(blocks=1)
    assert state(story) == ("FILLED", True, True, 0)
    assert story.events[-2:] == ["filled", "progress"]
    assert final.paid_at == paid.paid_at == paid.closed_at
    assert Refundable(final, []).left == {("net", "COIN"): 100}


@pytest.mark.parametrize(
    ("amount", "sent", "fields", "status"),
    [
        ("100", ["100.9"], {}, "FILLED"),
        ("100", ["60", "40"], {}, "FILLED"),
        ("5", ["100"], {}, "OVER_FILLED"),
        ("100", ["100"], {"held_from": "final"}, "FILLED"),
        ("100.01", ["100"], {}, "PENDING"),
        ("100", ["60"], {}, "PENDING"),
        ("5", ["100.01"], {}, "PENDING"),
        ("5", ["5", "9000"], {}, "PENDING"),
        ("100", ["100"], {"maturity": 100}, "PENDING"),
        ("100", ["100"], {"held_from": "fast"}, "PENDING"),
    ],
)
def test_what_one_block_does_under_a_limit_of_100(amount, sent, fields, status):
    story = Story(amount, fast_up_to="100")
    in_one_block(story, *sent, **fields)
    assert story.payment.status == status
    assert set(story.statuses) == {"confirming" if status == "PENDING" else "confirmed"}


@pytest.mark.parametrize(("euros", "status"), [("80", "FILLED"), ("80.01", "PENDING")])
def test_the_limit_is_in_dollars_whatever_the_currency(euros, status):
    story = Story(euros, fast_up_to="100")
    story.payment = replace(story.payment, currency="EUR", quotes=())
    name = story.send("100")
    rate = Rate(Decimal("0.8"), Decimal(1))
    story.transfers[name] = replace(story.transfers[name], market_when_sent=rate)
    assert story.mine(name, blocks=1).status == status


def test_a_network_without_a_number_of_blocks_has_no_fast_confirmation():
    story = Story(fast_up_to="100")
    story.fast_confirmations = None
    in_one_block(story, "100")
    assert (story.statuses, story.payment.deposits[0].required_confirmations) == (["confirming"], 3)


def test_only_the_part_that_is_not_final_takes_room():
    story = Story(fast_up_to="100")
    story.pay("70")
    in_one_block(story, "30")
    assert state(story) == ("FILLED", True, False, 30)


def test_late_money_and_more_money_wait_for_the_full_confirmations():
    late, paid = Story(fast_up_to="100"), Story(fast_up_to="100")
    late.look(Cancel())
    paid.pay("100")
    for story in (late, paid):
        in_one_block(story, "100")
        assert (story.statuses[-1], story.follow_ups) == ("confirming", [])
    assert state(paid) == ("FILLED", True, True, 0)
    with pytest.raises(Conflict, match="no confirmed money"):
        late.look(Accept())


def test_an_excess_is_followed_up_once_and_when_it_is_final():
    story = Story("10", fast_up_to="100")
    in_one_block(story, "6")
    in_one_block(story, "20")
    story.mine(blocks=1)
    assert (state(story), story.follow_ups) == (("OVER_FILLED", True, False, 20), [])
    story.mine(blocks=1)
    assert story.follow_ups == [("excess", 16)]


def test_a_payment_that_the_cap_holds_back_is_looked_at_again():
    story = Story(fast_up_to="100")
    story.allowance.room_usd = Decimal("99.99")
    in_one_block(story, "100")
    assert (story.statuses, story.payment.deposits[0].required_confirmations) == (["confirming"], 3)
    assert (story.payment.review_at - story.now).total_seconds() == 5
    story.allowance.room_usd = Decimal(100)
    assert story.wait(seconds=5).is_paid


def test_switching_it_off_takes_nothing_back_but_a_reorg_then_does():
    story = Story(fast_up_to="100")
    name = in_one_block(story, "100")
    story.allowance = None
    story.look()
    assert state(story) == ("FILLED", True, False, 100)
    story.unmine(name)
    assert not story.mine(name, blocks=1).is_paid
    assert story.mine(blocks=2).is_final


def test_money_that_was_final_does_not_return_fast_above_the_cap():
    story = Story(fast_up_to="100")
    name = in_one_block(story, "100")
    assert story.mine(blocks=2).is_final
    story.unmine(name)
    story.allowance.room_usd = Decimal(-1)
    assert not story.mine(name, blocks=1).is_paid
    assert story.mine(blocks=2).is_final


def test_reorged_money_keeps_its_room_until_it_is_final_or_gone():
    story = Story(fast_up_to="100")
    name = in_one_block(story, "100")
    story.allowance.room_usd = Decimal(0)
    story.unmine(name)
    assert state(story) == ("FILLED", False, False, 100)
    assert story.mine(name, blocks=1).is_paid

    story.unmine(name, known=False)
    story.mine(blocks=3)
    assert state(story) == ("CANCELLED", False, False, 0)
    assert (story.events.count("filled"), story.events[-1]) == (1, "reversed")


def test_a_second_nodes_word_holds_back_finality_or_all_and_reverses_nothing():
    story = Story(fast_up_to="100")
    name = in_one_block(story, "100", held_from="final")
    story.mine(blocks=5)
    assert state(story) == ("FILLED", True, False, 100)
    story.change(name, held_from="fast")
    story.wait(hours=2)
    assert (state(story), story.statuses) == (("FILLED", False, False, 100), ["confirming"])
    story.change(name, held_from=None)
    assert story.look().is_final


def test_held_money_does_not_fill_a_store_without_a_limit_and_needs_no_polling():
    story = Story()
    name = in_one_block(story, "100", held_from="final")
    story.mine(blocks=5)
    assert (story.wait(hours=2).review_at, story.statuses) == (None, ["confirming"])
    story.change(name, held_from=None)
    assert story.look().is_final


@pytest.mark.parametrize(
    ("typed", "usd"),
    [(" 50 ", "50"), ("$19.99", "19.99"), ("20 usd\n", "20"), ("1,50", "1.5"), ("No", "0")],
)
def test_a_limit_is_read_as_people_type_it(typed, usd):
    assert read_usd("limit", typed) == Decimal(usd)


@pytest.mark.parametrize("typed", ["-5", "1,500", "0.001", "NaN", "1e3", "yes", ""])
def test_what_is_no_limit_is_refused(typed):
    with pytest.raises(Invalid, match=r"^limit: "):
        read_usd("limit", typed)


def test_a_cap_below_the_limit_is_refused():
    with pytest.raises(Invalid, match="at least the limit"):
        NewStore("Shop", False, fast_up_to_usd=Decimal(50), fast_cap_usd=Decimal(20))
