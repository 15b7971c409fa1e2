"""Screening's rules as stories, and the files that its list is read from."""

from datetime import timedelta
from decimal import Decimal

import pytest

from gateway.core.errors import Conflict, Invalid
from gateway.payments.rules.aggregator import Accept, Cancel, Replace
from gateway.payments.rules.follow_up_rules import Resolution, decide, follow_ups_of
from gateway.payments.rules.model import Hold
from gateway.payments.rules.screening import Decide
from gateway.payments.screening.address_files import read_addresses, text_of_file
from gateway.stores.stores import ScreeningPolicy
from tests.support.story import Story

SENDERS = {
    "good": {"sender": "Good"},
    "bad": {"sender": "Bad"},
    "unknown": {},
    "with-bad": {"sender": "Good", "other_senders": ("Bad",)},
    "with-unknown": {"sender": "Good", "other_senders": ("",)},
}

# What is held | what happens to a payment of 100 | its status | its screening | its follow-ups
TABLE = """
none    | good 100                          | FILLED      | cleared   |
none    | unknown 100                       | FILLED      | cleared   |
none    | bad 100                           | CANCELLED   | refused   | refused 100
none    | with-bad 100                      | CANCELLED   | refused   | refused 100
none    | bad 0.001                         | PENDING     | none      |
none    | good 60, bad 40                   | CANCELLED   | refused   | refused 40 short 60
none    | good 60, bad 40, accept           | FILLED      | cleared   |
none    | good 100, bad 40                  | FILLED      | refused   | refused 40
none    | expire, bad 100                   | CANCELLED   | refused   | refused 100
none    | bad 100, accept, hours 1          | FILLED      | cleared   |
none    | bad 100, reorg, mine              | CANCELLED   | refused   | refused 100
none    | good 100, reorg, bump bad         | CANCELLED   | refused   | refused 100 reversed 100
none    | fast, block good 100              | FILLED      | cleared   |
none    | fast, block bad 100               | CANCELLED   | refused   |
none    | off, bad 60, on, good 40          | FILLED      | cleared   |
unknown | good 100                          | FILLED      | cleared   |
unknown | unknown 100                       | PENDING     | open      |
unknown | with-unknown 100                  | PENDING     | open      |
all     | good 100, expire                  | PENDING     | open      |
all     | good 100, expire, clear           | FILLED      | cleared   |
all     | good 130, clear                   | OVER_FILLED | cleared   | excess 30
all     | good 100, refuse                  | CANCELLED   | refused   | refused 100
all     | good 100, refuse, accept          | FILLED      | cleared   |
all     | good 100, hours 24                | CANCELLED   | refused   | refused 100
all     | lenient, good 100, hours 24       | FILLED      | cleared   |
all     | good 100, lenient, off, hours 24  | CANCELLED   | refused   | refused 100
all     | lenient, good 100, list, hours 24 | CANCELLED   | refused   | refused 100
all     | good 100, list, clear             | CANCELLED   | refused   | refused 100
all     | good 60, good 40, clear           | PARTIALLY_FILLED | open      |
all     | good 60, good 40, clear, clear    | FILLED      | cleared   |
all     | good 60, good 40, off, clear      | FILLED      | cleared   |
all     | good 60, good 40, refuse          | CANCELLED   | refused   | refused 100
all     | good 60, bad 40                   | CANCELLED   | refused   | refused 100
all     | expire, good 100                  | CANCELLED   | open      |
all     | expire, good 100, clear           | CANCELLED   | cleared   | late 100
all     | good 100, clear, good 40          | FILLED      | open      |
all     | good 100, reorg, clear            | PENDING     | cleared   |
all     | good 100, reorg, clear, mine      | FILLED      | cleared   |
all     | good 100, clear, reorg, mine      | FILLED      | cleared   |
all     | good 100, reorg, orphan           | PENDING     | withdrawn |
all     | good 100, reorg, orphan, mine     | PENDING     | open      |
all     | good 100, reorg, bump good        | PENDING     | open      |
all     | good 100, reorg, clear, bump good | PENDING     | open      |
all     | sensed 100, clear, name good      | FILLED      | cleared   |
all     | off, sensed 100, on, name good    | FILLED      | none      |
unknown | sensed 100, name bad              | CANCELLED   | refused   | refused 100
unknown | sensed 100, name good             | FILLED      | cleared   |
all     | fast, block good 100              | PENDING     | open      |
all     | fast, block good 100, clear       | FILLED      | cleared   |
"""


def play(holds, history):
    story, last = Story(), None
    story.policy, story.listed = ScreeningPolicy(holds), {"bad": "Stolen"}
    for step in history.split(", "):
        match step.split():
            case ["hours", count]:
                story.wait(hours=int(count))
            case ["bump", who]:
                story.change(last, displaced_height=story.height + 1)
                last = story.pay("100", spends=(last,), **SENDERS[who])
            case ["sensed", amount]:
                last = story.pay(amount, tx_hash=None)
            case ["name", who]:
                story.change(last, tx_hash="found", **SENDERS[who])
                story.look()
            case [*how, who, amount]:
                last = story.send(amount, spends=(f"t{len(story.transfers)}",), **SENDERS[who])
                story.mine(last, blocks=1 if how else 3)
            case ["clear" | "refuse"]:
                story.look(Decide(story.payment.screening.id, step, "someone", "why"))
            case ["accept"]:
                story.look(accept(story))
            case ["fast"]:
                story.allowance = Story(fast_up_to="100").allowance
            case ["on" | "off"]:
                story.policy = ScreeningPolicy(holds) if step == "on" else None
            case ["lenient"]:
                story.policy = ScreeningPolicy(holds, at_deadline="clear")
            case ["list"]:
                story.listed["good"] = "No longer"
            case ["expire"]:
                story.wait(minutes=61)
            case ["reorg"]:
                story.unmine(last)
            case ["orphan"]:
                story.change(last, displaced_height=story.height + 1)
                story.mine()
            case ["mine"]:
                story.mine(last)
        if story.payment.review_at and story.payment.review_at <= story.now:
            story.look()
    return story


def accept(story):
    (refused,) = [each for each in story.stored if each.reason == "refused"]
    resolution = Resolution("accepted", "someone", "why")
    story.stored, command = decide(
        story.payment, story.stored, story.holds, refused, resolution, story.now
    )
    return command


@pytest.mark.parametrize("row", TABLE.strip().splitlines(), ids=lambda row: " ".join(row.split()))
def test_stories(row):
    holds, history, status, screening, follow_ups = (each.strip() for each in row.split("|"))
    story = play({"all": "everything", "none": "nothing"}.get(holds, holds), history)
    payment = story.payment
    assert (payment.status, payment.screening.status if payment.screening else "none") == (
        status,
        screening,
    )
    still_open = sorted((f.reason, int(f.amount)) for f in story.stored if f.status == "open")
    assert " ".join(f"{reason} {amount}" for reason, amount in still_open) == follow_ups
    assert sum(each.endswith("filled") for each in story.events) == (payment.paid_at is not None)
    for step in story.steps:
        assert not any(
            d.fills and d.screening in ("pending", "refused") for d in step.payment.deposits
        )
    assert story.look() == payment


@pytest.mark.parametrize("command", [Cancel(), Replace(), Accept()])
def test_a_held_payment_cannot_be_ended_another_way(command):
    with pytest.raises(Conflict, match="being screened"):
        play("everything", "good 60, clear, good 40").look(command)


def test_a_verdict_counts_once_and_not_for_the_next_screening():
    story = play("everything", "good 60, good 40")
    story.look(verdict := Decide(story.payment.screening.id, "clear", "someone", "why"))
    story.look()
    with pytest.raises(Conflict, match="no longer open"):
        story.look(verdict)


@pytest.mark.parametrize("policy", [ScreeningPolicy("nothing"), None])
def test_refused_money_that_returns_in_parts_stays_refused(policy):
    story = play("nothing", "bad 100")
    story.policy = policy
    story.height -= 12
    story.unmine("t0", known=False)
    for amount in ("1", "99"):
        story.pay(amount, spends=("t0",), tx_hash=None)
        assert (story.payment.filled, story.payment.confirming) == (0, 0)
    assert story.follow_ups == [("refused", 100)]


def test_refused_money_that_is_being_refunded_cannot_be_accepted():
    story = play("nothing", "bad 100")
    story.holds = [Hold("ref", "pay", "net", "COIN", Decimal(100), story.stored[0].id)]
    story.stored = follow_ups_of(story.payment, story.stored, story.holds, story.now)
    with pytest.raises(Conflict, match="reserved for a refund"):
        accept(story)


def test_it_is_looked_at_to_tell_the_team_and_at_its_deadline_and_takes_nothing_of_the_cap():
    story = play("everything", "fast, block good 100")
    opened = story.payment.screening.opened_at
    assert (story.payment.review_at, story.payment.at_risk_usd) == (
        opened + timedelta(minutes=1),
        0,
    )
    assert story.wait(hours=2).review_at == opened + timedelta(days=1)


EVM, BECH32 = (
    "0x8589427373D6D84E98730D7795D8f6f8731FDA16",
    "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4",
)


@pytest.mark.parametrize(
    "content",
    [
        f"{EVM}\n{BECH32}".encode(),
        f"{EVM}\r\n{BECH32}\r\n\r\n{EVM}".encode("utf-16"),
        f'List of 2027\n\nname;wallet_address_of_the_party\nMüller;"{EVM}"\n;\nx;{BECH32}'.encode(
            "cp1252"
        ),
        f"# a note\n{EVM[2:]},0x{'1a' * 32}\n#{'1b' * 20}\nbitcoin:{BECH32}?amount=1".encode(
            "utf-8-sig"
        ),
    ],
)
def test_addresses_are_found_however_the_file_was_saved(content):
    assert read_addresses("file", text_of_file(content)) == [EVM, BECH32]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (f"{EVM}\n7.62E+47", "line 2"),
        (f"7.62E+47\n{EVM}", "line 1"),
        (f"{EVM[:-1]}\n{EVM}", "line 1"),
        (f"{EVM}\n0x8589...FDA16", "line 2"),
        (f"0x{'1a' * 32}", "line 1"),
        ("address\n", "has no address"),
        ("PK\x03\x04", "as CSV"),
    ],
)
def test_what_is_no_address_is_named(text, fault):
    with pytest.raises(Invalid, match=fault):
        read_addresses("file", text_of_file(text.encode()))
