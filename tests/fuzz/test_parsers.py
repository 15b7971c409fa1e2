from random import Random

import pytest

from tests.fuzz import node_replies, solana_replies, tron_replies
from tests.fuzz.mutation import mutate
from tests.fuzz.targets import SAMPLES, TARGETS

ROUNDS = 600


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_damaged_input_is_refused_or_read_rightly(target):
    random = Random(0)
    for _ in range(ROUNDS):
        data = mutate(random.choice(SAMPLES[target]), random)
        try:
            target(data)
        except Exception as error:
            error.add_note(f"The input was {data!r}")
            raise


@pytest.mark.parametrize(
    ("target", "count"),
    [
        (node_replies.evm_node, 3),
        (node_replies.evm_node_when_sending, 6),
        (node_replies.core_node, 2),
        (node_replies.esplora_server, 2),
        (solana_replies.solana_node, 4),
        (tron_replies.tron_node, 6),
    ],
)
def test_the_undamaged_answers_are_read_in_full(target, count):
    assert {target(sample) for sample in SAMPLES[target]} == {count}
