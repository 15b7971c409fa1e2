"""The rules that turn on hours and prices, which a real chain would be too slow to show."""

from datetime import timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from gateway.core.errors import Conflict
from gateway.payments.rules.aggregator import Accept, Cancel, Replace
from gateway.payments.rules.screening import Decide
from gateway.stores.stores import ScreeningPolicy
from tests.support.story import CONFIRMATIONS, START, Story


def test_a_deposit_takes_the_quote_in_force_or_else_the_market():
    story = Story("1000", price="10")
    story.price = Decimal(20)
    story.wait(minutes=14)
    story.pay("1")
    story.wait(minutes=2)
    story.pay("1")
    story.price = Decimal(30)
    story.quote()
    story.price = Decimal(40)
    story.pay("1")
    assert [deposit.value for deposit in story.payment.deposits] == [10, 20, 30]


def test_a_block_time_just_before_a_new_quote_still_takes_that_quote():
    story = Story("100", price="10")
    story.wait(minutes=20)
    story.price = Decimal(20)
    story.quote()
    story.price = Decimal(10)
    story.mine(story.send("5", sent_at=story.now - timedelta(seconds=5)))
    assert story.payment.status == "FILLED"


def test_a_confirmed_value_never_changes():
    story = Story("1000", price="10")
    name = story.pay("1")
    story.unmine(name)
    story.price = Decimal(1)
    story.wait(hours=5)
    assert story.mine(name).filled == 10


@pytest.mark.parametrize(
    ("price", "status", "filled"), [("98", "FILLED", 100), ("97.9", "CANCELLED", Decimal("97.9"))]
)
def test_a_slow_transaction_keeps_its_rate_unless_the_price_fell_over_two_percent(
    price, status, filled
):
    story = Story(minutes=15, price="100")
    story.wait(minutes=14)
    name = story.send("1")
    assert story.wait(hours=30).status == "PENDING"
    story.price = Decimal(price)
    story.mine(name)
    assert (story.payment.status, story.payment.filled) == (status, filled)


def test_a_deposit_with_no_price_waits_for_one():
    story = Story()
    story.wait(minutes=20)
    story.price = None
    name = story.pay("100")
    assert story.wait(hours=2).status == "PENDING"
    assert story.statuses == ["confirming"]
    assert story.payment.review_at <= story.now + timedelta(minutes=1)

    story.price = Decimal(1)
    story.transfers[name] = replace(story.transfers[name], market_when_sent=story.market)
    assert story.look().status == "FILLED"


def test_a_fee_bump_keeps_its_time_and_rate_up_to_the_amount_first_seen():
    story = Story(minutes=15)
    first = story.send("100", spends=("coin",))
    story.wait(minutes=20)
    story.price = Decimal(2)
    bump = story.send("130", spends=("coin",))
    assert story.payment.confirming == 160
    story.mine(bump)
    kept, extra = story.payment.deposits
    assert (kept.id, kept.tx_hash, kept.value, kept.late) == (first, bump, 100, False)
    assert (extra.value, extra.late) == (60, True)
    assert (story.payment.status, story.follow_ups) == ("FILLED", [("late", 60)])


def test_an_original_that_is_mined_after_its_bump_counts_once():
    story = Story()
    first = story.send("100", spends=("coin",))
    story.send("100", spends=("coin",))
    assert story.payment.confirming == 100
    (deposit,) = story.mine(first).deposits
    assert (deposit.tx_hash, story.payment.status) == (first, "FILLED")


def test_two_outputs_of_a_bumped_transaction_stay_two():
    story = Story()
    for tx_hash in ("old", "new"):
        seen = story.wait(minutes=1) and story.now
        shared = {"spends": ("coin",), "tx_hash": tx_hash, "first_seen_at": seen}
        names = [story.send(amount, **shared) for amount in ("70", "30")]
    assert [(each.id, each.amount) for each in story.mine(*names).deposits if each.fills] == [
        ("t0", 70),
        ("t1", 30),
    ]


def test_late_money_does_not_fill_a_payment_that_is_still_open():
    story = Story(minutes=15)
    timely = story.send("10")
    story.wait(minutes=20)
    story.pay("100")
    assert story.payment.status == "PARTIALLY_FILLED"
    assert story.mine(timely).closed_reason == "expired"
    assert story.follow_ups == [("late", 100), ("short", 10)]


def test_expiry_waits_for_the_watcher_for_a_day_and_then_alerts():
    story = Story()
    story.watcher_is_up = False
    assert story.wait(hours=24, minutes=59).is_open
    assert story.wait(minutes=1).closed_reason == "expired"
    assert story.steps[-1].unread_networks == ("net",)

    story.mine(story.send("100", sent_at=START + timedelta(minutes=5)))
    assert (story.payment.status, story.payment.deposits[0].late) == ("CANCELLED", False)
    assert story.follow_ups == [("late", 100)]


@pytest.mark.parametrize("command", [Cancel(), Replace()])
def test_closing_waits_for_the_first_fifteen_minutes_of_a_lag(command):
    story = Story()
    story.watcher_is_up = False
    story.wait(minutes=15, seconds=59)
    with pytest.raises(Conflict) as refusal:
        story.look(command)
    assert refusal.value.code == "deposit_confirming"
    story.wait(seconds=1)
    assert not story.look(command).is_open


def test_a_transaction_that_never_had_a_block_is_orphaned_when_unknown_for_an_hour():
    story = Story(minutes=10_000)
    name = story.send("100")
    story.change(name, unknown_since=story.now)
    assert story.wait(minutes=59).review_at == story.now + timedelta(minutes=1)
    assert story.statuses == ["seen"]
    story.wait(minutes=2)
    assert story.statuses == ["orphaned"]
    assert story.mine(name).status == "FILLED"


def test_72_hours_without_a_block_orphan_it_once_the_watcher_has_looked():
    story = Story()
    story.unmine(story.pay("100"))
    story.watcher_is_up = False
    assert story.wait(hours=73).shipping == "hold"
    story.watcher_is_up = True
    assert story.wait(seconds=1).closed_reason == "reversed"
    assert story.payment.shipping == "stop"


def test_orphaning_spare_money_does_not_reverse():
    story = Story()
    story.pay("100")
    spare = story.pay("20")
    story.unmine(spare, known=False)
    story.mine()
    assert (story.payment.status, story.payment.shipping) == ("FILLED", "go")
    assert story.statuses == ["confirmed", "orphaned"]


@pytest.mark.parametrize("first", ["100", "60"])
def test_an_excess_is_reported_though_part_of_it_had_lost_its_block_for_a_while(first):
    story = Story()
    story.unmine(name := story.pay(first))
    story.pay("100")
    assert story.mine(name).status == "FILLED"
    assert story.follow_ups == [("excess", int(first))]


def test_a_new_unconfirmed_transfer_does_not_put_off_a_reversal():
    story = Story()
    name = story.pay("100")
    story.send("100")
    story.unmine(name, known=False)
    assert story.mine().closed_reason == "reversed"


def test_an_accepted_payment_is_reversed_only_below_what_was_accepted():
    story = Story()
    name = story.pay("60")
    story.wait(hours=2)
    assert story.look(Accept()).status == "FILLED"
    assert story.look().shipping == "go"
    story.unmine(name, known=False)
    assert story.mine().closed_reason == "reversed"


def test_nothing_confirmed_cannot_be_accepted():
    story = Story()
    story.send("100")
    with pytest.raises(Conflict, match="no confirmed money"):
        story.look(Accept())


def test_coins_from_before_the_address_was_issued_never_fill():
    story = Story()
    story.mine(story.send("100", sent_at=START - timedelta(days=3), absent_at=None))
    assert (story.payment.status, story.events) == ("PENDING", ["created"])
    assert story.follow_ups == [("predates_payment", 100)]


def test_a_shorter_branch_above_its_block_does_not_unconfirm_a_deposit():
    story = Story()
    story.pay("100")
    story.height -= 1
    assert story.look().shipping == "go"


def test_a_smaller_replacement_reverses_only_once_it_has_confirmed():
    story = Story()
    first = story.send("100", spends=("nonce",))
    story.mine(first)
    story.unmine(first)
    story.mine(story.send("50", spends=("nonce",)), blocks=2)
    assert (story.payment.status, story.payment.shipping) == ("FILLED", "hold")
    assert story.mine(blocks=1).closed_reason == "reversed"


def paid_in_two_and_reorged(**fields):
    story = Story()
    names = [story.pay("60", spends=("x",), **fields), story.pay("40", spends=("y",), **fields)]
    story.height -= 2 * CONFIRMATIONS
    for name in names:
        story.unmine(name, known=False)
    return story, names


@pytest.mark.parametrize("tx_hash", ["merged", None], ids=["in one transaction", "as one rise"])
def test_two_lost_deposits_that_return_together_stay_two_and_reverse_nothing(tx_hash):
    story, names = paid_in_two_and_reorged()
    story.mine(story.send("100", spends=("x", "y"), tx_hash=tx_hash))
    assert [(each.id, each.amount) for each in story.payment.deposits] == [
        (names[0], 60),
        (names[1], 40),
    ]
    assert (story.payment.status, story.payment.shipping) == ("FILLED", "go")


def back_as_a_rise():
    story, names = paid_in_two_and_reorged()
    story.mine(story.send("60", spends=("x", "y"), tx_hash=None))
    return story, names


def back_as_a_rise_whose_transaction_is_found():
    story, names = paid_in_two_and_reorged()
    story.mine(rise := story.send("60", spends=("t2", "x", "y"), tx_hash=None))
    story.change(rise, tx_hash="found")
    story.look()
    return story, names


def lost_as_rises_and_back_as_a_transaction():
    story, names = paid_in_two_and_reorged(tx_hash=None)
    story.mine(story.send("60", spends=("x", "y")))
    return story, names


def back_as_itself_after_a_rise_was_lost_too():
    story, names = paid_in_two_and_reorged()
    story.mine(rise := story.send("100", spends=("x", "y"), tx_hash=None), blocks=1)
    story.height -= 1
    story.unmine(rise, known=False)
    story.mine(names[0])
    return story, names


@pytest.mark.parametrize(("returns", "status"), [(True, "FILLED"), (False, "CANCELLED")])
@pytest.mark.parametrize(
    "first_is_back",
    [
        back_as_a_rise,
        back_as_a_rise_whose_transaction_is_found,
        lost_as_rises_and_back_as_a_transaction,
        back_as_itself_after_a_rise_was_lost_too,
    ],
)
def test_a_rise_in_the_balance_that_covers_one_lost_deposit_says_nothing_of_the_other(
    first_is_back, returns, status
):
    story, (_, second) = first_is_back()
    assert (story.payment.status, story.payment.shipping) == ("FILLED", "hold")
    assert story.statuses == ["confirmed", "seen"]
    story.mine(*[second] * returns, blocks=2 * CONFIRMATIONS)
    assert (story.payment.status, story.payment.filled) == (status, 100 if returns else 60)


def part_of_it_is_back_as_a_rise():
    story = Story()
    name = story.pay("100", spends=("x",), tx_hash=None)
    story.height -= 4 * CONFIRMATIONS
    story.unmine(name, known=False)
    story.mine(story.send("60", spends=("x",), tx_hash=None))
    return story


def the_smaller_of_two_is_back_as_a_rise():
    story, _ = paid_in_two_and_reorged()
    story.height -= 2 * CONFIRMATIONS
    story.mine(story.send("40", spends=("x", "y"), tx_hash=None))
    return story


def a_rise_that_brought_more_is_lost_too():
    story = Story()
    story.unmine(name := story.pay("60", spends=("x",)), known=False)
    rise = story.pay("100", spends=("x",), tx_hash=None)
    story.height -= 4 * CONFIRMATIONS
    story.unmine(rise, known=False)
    story.mine(name)
    return story


@pytest.mark.parametrize("returns", [True, False])
@pytest.mark.parametrize(
    ("partly_back", "rest"),
    [
        (part_of_it_is_back_as_a_rise, 40),
        (the_smaller_of_two_is_back_as_a_rise, 60),
        (a_rise_that_brought_more_is_lost_too, 40),
    ],
)
def test_the_rest_of_lost_money_is_waited_for_where_a_rise_is_involved(partly_back, rest, returns):
    story = partly_back()
    assert (story.payment.status, story.payment.shipping) == ("FILLED", "hold")
    assert (story.payment.filled, story.payment.confirming) == (100 - rest, rest)
    if returns:
        story.mine(story.send(str(rest), spends=("x", "y"), tx_hash=None), blocks=1)
    payment = story.mine(blocks=4 * CONFIRMATIONS)
    expected = ("FILLED", "go", 100) if returns else ("CANCELLED", "stop", 100 - rest)
    assert (payment.status, payment.shipping, payment.filled) == expected
    assert payment.confirming == 0


def test_sending_with_no_quote_in_force_is_no_free_option_either():
    story = Story(price="100")
    story.wait(minutes=16)
    name = story.send("1")
    story.wait(hours=30)
    story.price = Decimal(50)
    assert story.mine(name).filled == 50


def test_a_small_part_that_confirms_is_no_free_option_on_the_rest():
    story = Story(price="100")
    story.send("1", spends=("x", "y"))
    small = story.send("0.01", spends=("x",))
    story.send("0.99", spends=("y",))
    story.mine(small)
    story.wait(hours=30)
    story.price = Decimal(50)
    story.pay("0.99", spends=("y",))
    assert (story.payment.status, story.payment.filled) == ("CANCELLED", Decimal("50.5"))


@pytest.mark.parametrize(("small", "filled"), [("0.01", "50.5"), ("1.01", "150.5")])
def test_a_replaced_transaction_that_is_mined_late_takes_no_other_deposits_rate(small, filled):
    story = Story("200", price="100")
    story.send("1", spends=("x", "y"))
    late = story.send("0.99", spends=("x",))
    prompt = story.send(small, spends=("y",))
    story.send("0.99", spends=("x",))
    story.mine(prompt)
    story.wait(hours=30)
    story.price = Decimal(50)
    assert story.mine(late).filled == Decimal(filled)


def test_a_deposit_in_a_block_keeps_its_id_when_another_is_bumped():
    story = Story()
    story.send("100", spends=("x", "y"))
    story.send("60", spends=("x",))
    story.pay("40", spends=("y",))
    (confirmed,) = [each for each in story.payment.deposits if each.status == "confirmed"]
    story.pay("60", spends=("x",))
    assert confirmed in story.payment.deposits
    assert (story.payment.status, story.payment.filled) == ("FILLED", 100)


@pytest.mark.parametrize("bumped", ["100", "70"])
def test_a_fee_bump_keeps_its_time_beside_newer_money_in_a_block(bumped):
    story = Story()
    story.send("100", spends=("x", "y"))
    story.send(bumped, spends=("x",))
    story.wait(minutes=61)
    story.pay("50", spends=("y",))
    story.pay(bumped, spends=("x",))
    assert (story.payment.status, story.payment.filled_in_time) == ("FILLED", 100)


def test_a_fee_bump_after_a_reorg_is_no_reversal_beside_newer_money_in_a_block():
    story = Story()
    story.unmine(story.pay("100", spends=("x", "y")))
    story.send("100", spends=("x",))
    story.mine(story.send("50", spends=("y",)), blocks=1)
    story.pay("100", spends=("x",))
    assert (story.payment.status, story.payment.filled) == ("FILLED", 150)


def test_a_fee_bump_does_not_start_the_72_hours_again():
    story = Story()
    story.send("100", spends=("coin",))
    story.wait(hours=70)
    story.send("100", spends=("coin",))
    assert story.wait(hours=3).closed_reason == "expired"


@pytest.mark.parametrize(
    "versions",
    [
        pytest.param([("50", "x"), ("100", "x"), ("100", "x")], id="topped up in time"),
        pytest.param([("100", "x"), ("100", "xy"), ("100", "y")], id="no input left in common"),
    ],
)
def test_a_second_bump_after_the_deadline_keeps_the_timely_date(versions):
    story, name = Story(minutes=15), None
    for amount, inputs in versions:
        replaced, name = name, story.send(amount, spends=tuple(inputs))
        if replaced:
            story.change(replaced, unknown_since=story.now)
        story.wait(minutes=10)
    story.mine(name)
    assert (story.payment.status, story.payment.filled, story.follow_ups) == ("FILLED", 100, [])


def test_a_transfer_dated_too_early_takes_the_quote_whose_amount_it_pays():
    story = Story(price="100")
    story.wait(minutes=15, seconds=10)
    story.price = Decimal(125)
    story.quote()
    story.mine(story.send("0.8", sent_at=START + timedelta(minutes=10)))
    assert story.payment.status == "FILLED"


def test_the_rest_of_accepted_money_is_waited_for_too():
    story = Story()
    rise = {"spends": ("x",), "tx_hash": None, "is_switched_off": True}
    name = story.pay("100", **rise)
    story.look(Accept(Decimal(100), frozenset([name])))
    story.height -= 4 * CONFIRMATIONS
    story.unmine(name, known=False)
    story.pay("60", **rise)
    assert (story.payment.status, story.payment.shipping) == ("FILLED", "hold")
    story.pay("40", **rise)
    assert (story.payment.shipping, story.payment.filled) == ("go", 100)


def test_a_rest_that_returns_deep_in_the_chain_is_not_reversed_while_it_is_screened():
    story = part_of_it_is_back_as_a_rise()
    story.policy = ScreeningPolicy("everything")
    block = {"block_hash": "b", "block_height": story.height - CONFIRMATIONS}
    story.send("40", ("x",), tx_hash=None, block_time=story.now, blockless_since=None, **block)
    assert (story.payment.status, story.payment.shipping) == ("FILLED", "hold")
    payment = story.look(Decide(story.payment.screening.id, "clear", "owner", "Known payer."))
    assert (payment.status, payment.shipping, payment.filled) == ("FILLED", "go", 100)
