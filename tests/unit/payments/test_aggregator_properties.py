from contextlib import suppress
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.core.errors import Conflict
from gateway.payments.rules.aggregator import Accept, Cancel, Replace, evaluate
from gateway.payments.rules.follow_up_rules import follow_ups_of
from gateway.payments.rules.model import Allowance
from gateway.payments.rules.quoting import amount_to_send
from tests.support.story import Story

amounts = st.sampled_from(["0.001", "1", "49", "50", "98.99", "99", "100", "101", "150"])
which = st.integers(0, 5)
happenings = st.one_of(
    st.tuples(st.just("send"), amounts, st.sampled_from([(), ("a",), ("b",), ("a", "b")])),
    st.tuples(st.just("pay"), amounts),
    st.tuples(st.just("mine"), which, st.integers(1, 4)),
    st.tuples(st.just("unmine"), which, st.booleans()),
    st.tuples(st.just("wait"), st.sampled_from([1, 20, 61, 73 * 60])),
    st.tuples(st.just("price"), st.sampled_from(["0.5", "1", "2"])),
    st.tuples(st.just("command"), st.sampled_from([Accept(), Cancel(), Replace()])),
    st.just(("quote",)),
    st.just(("watcher",)),
    st.tuples(st.just("allow"), st.sampled_from(["0", "100", "1000"])),
)
histories = st.lists(happenings, min_size=3, max_size=25)


def play(history):
    """Yields the story after each happening."""
    story = Story()
    for happening in history:
        with suppress(Conflict):
            _happen(story, happening)
        yield story


def _happen(story, happening):
    transfers = [valued.transfer for valued in story.transfers.values()]
    mined = [each for each in transfers if each.block_hash]
    spent = {spend for each in mined for spend in each.spends}
    minable = [each for each in transfers if not each.block_hash and spent.isdisjoint(each.spends)]
    match happening:
        case ("send", amount, spends):
            story.send(amount, spends)
        case ("pay", amount):
            story.pay(amount)
        case ("mine", index, blocks):
            story.mine(*[each.id for each in minable[index : index + 1]], blocks=blocks)
        case ("unmine", index, known) if mined:
            story.unmine(mined[index % len(mined)].id, known)
        case ("wait", minutes):
            story.wait(minutes=minutes)
        case ("price", price):
            story.price = Decimal(price)
        case ("command", command):
            story.look(command)
        case ("allow", room):
            story.allowance = Allowance(Decimal(120), Decimal(room))
            story.look()
        case ("quote",):
            story.quote()
        case ("watcher",):
            story.watcher_is_up = not story.watcher_is_up


@settings(max_examples=200)
@given(histories, st.randoms())
def test_the_order_of_facts_does_not_matter(history, random):
    before = Story().payment
    for story in play(history):
        facts = story.facts
        shuffled = replace(facts, transfers=random.sample(facts.transfers, len(facts.transfers)))
        assert evaluate(before, shuffled, story.now) == evaluate(before, facts, story.now)
        before = story.payment


@settings(max_examples=400)
@given(histories)
def test_evaluating_again_changes_nothing(history):
    for story in play(history):
        again = evaluate(story.payment, story.facts, story.now)
        assert (again.payment, again.event) == (story.payment, None)
        assert follow_ups_of(story.payment, story.stored, [], story.now) == story.stored


@settings(max_examples=400)
@given(histories)
def test_no_history_has_a_second_paid_event_a_gap_or_a_reopening(history):
    *_, story = play(history)
    assert story.events.count("filled") + story.events.count("over_filled") <= 1
    announced = [step.payment for step in story.steps if step.event]
    assert [each.sequence for each in announced] == list(range(1, len(announced) + 1))
    milliseconds = [each.event_at.isoformat(timespec="milliseconds") for each in announced]
    assert milliseconds == sorted(set(milliseconds))
    openness = [step.payment.is_open for step in story.steps]
    assert openness == sorted(openness, reverse=True)


@settings(max_examples=400)
@given(histories)
def test_what_is_final_is_what_the_chain_holds(history):
    for story in play(history):
        transfers = [valued.transfer for valued in story.transfers.values()]
        deep = [each for each in transfers if (each.block_height or 10**9) <= story.height - 2]
        payment = story.payment
        final = [each for each in payment.deposits if each.final]
        assert sum(each.amount for each in final) * 10**18 == sum(each.units for each in deep)
        if payment.has_fast_money:
            assert story.allowance and payment.paid_at and not payment.is_final


inputs = st.lists(st.sampled_from("abc"), min_size=1, unique=True).map(tuple)
rivalries = st.lists(
    st.tuples(st.just("send"), amounts, inputs) | st.tuples(st.just("mine"), which, st.just(3)),
    min_size=8,
    max_size=14,
)


@settings(max_examples=200)
@given(rivalries)
def test_only_a_reorg_changes_a_final_deposit(history):
    final = set()
    for story in play(history):
        deposits = [each for each in story.payment.deposits if each.final]
        earlier, final = final, {(each.id, each.tx_hash, each.value) for each in deposits}
        assert earlier <= final


@settings(max_examples=300)
@given(
    amount=st.decimals("0.01", "1000000", places=2),
    price=st.decimals("0.00001", "200000", places=5),
    share_paid=st.sampled_from(["0", "0.5", "0.99999"]),
)
def test_paying_what_is_asked_fills_even_with_no_tolerance(amount, price, share_paid):
    story = Story(amount, tolerance="0", price=price)
    (quote,) = story.payment.quotes
    if first := amount_to_send(story.payment, quote) * Decimal(share_paid):
        story.pay(first)
    if rest := amount_to_send(story.payment, quote):
        story.pay(rest)
    assert (story.payment.status, story.follow_ups) == ("FILLED", [])
