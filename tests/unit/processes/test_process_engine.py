"""The engine, with a round trip through JSON and a freshly built program between any two moves."""

import builtins
import json
import pickle
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count, pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.infra.db.unit import as_json
from gateway.processes.decisions import feel
from gateway.processes.diagrams.model import Model
from gateway.processes.diagrams.reading import read_model
from gateway.processes.engine.interpreter import Run
from gateway.processes.engine.model import MAX_VISITS, CatchableError, TokenState
from gateway.processes.engine.specs import Program
from tests.support.diagrams.bpmn import (
    after,
    diagram,
    error_end,
    for_each,
    gateway_of,
    human,
    loop,
    on_error,
    put,
    step,
    sub_process,
    terminate,
    timer,
)

NOW = datetime(2030, 1, 31, 9, tzinfo=UTC)
SPLIT, JOIN = gateway_of("parallel", "split"), gateway_of("parallel", "join")


class Trial:
    def __init__(self, xml, **variables):
        model, problems = read_model(xml)
        assert problems == []
        self.stored_model = as_json(model)
        self.position = TokenState("[]", feel.dumps(variables), 0)
        self.open, self.timers, self.passed, self.outcomes = {}, [], [], Counter()
        self.apply(self.run().start())

    def run(self):
        model = msgspec.json.decode(self.stored_model, type=Model)
        return Run(Program(model), self.position, NOW)

    def apply(self, move):
        self.position, self.error, self.is_complete = move.position, move.error, move.is_complete
        # As JSONB would store it.
        self.position.tokens = json.dumps(json.loads(move.position.tokens), sort_keys=True)
        self.open |= {visit.number: visit for visit in move.began}
        for number, outcome in sorted(move.ended.items()):
            if visit := self.open.pop(number, None):
                self.outcomes[visit.node.id, outcome] += 1
                self.passed += [visit.node.id] * (outcome == "done")
        self.timers = [t for t in [*self.timers, *move.timers] if t.visit not in move.ended]
        return self

    @property
    def waiting(self):
        return sorted(each.node.id for each in self.open.values() if each.arguments is not None)

    @property
    def variables(self):
        return feel.loads(self.position.variables)

    def visit(self, element, nth=0):
        return [number for number, each in self.open.items() if each.node.id == element][nth]

    def do(self, element, result=None, nth=0):
        return self.apply(self.run().complete(self.visit(element, nth), result))

    def fail(self, element, name="broken", status=None, nth=0):
        failure = CatchableError(name, "It broke.", status)
        return self.apply(self.run().fail(self.visit(element, nth), failure))

    def fire(self, element):
        due = next(each for each in self.timers if each.element == element)
        self.timers.remove(due)
        return self.apply(self.run().fire(due.visit, element))


def test_nothing_is_evaluated_as_python_before_or_after_a_load(monkeypatch):
    xml = diagram(
        "start -> a -> x -[n > 1]-> b; x -> end",
        gateway_of("exclusive", "x", "x_end"),
        human("b", loop("n < 0", testBefore="true")),
    )
    trial = Trial(xml, n=2)
    for module, name in ((builtins, "eval"), (builtins, "exec"), (pickle, "loads")):
        monkeypatch.setattr(module, name, lambda *_, name=name: pytest.fail(f"{name} was called"))
    assert trial.do("a").is_complete


def test_python_in_a_condition_is_refused_or_is_only_a_name():
    arrows = "start -> a -[{}]-> end"
    _, problems = read_model(diagram(arrows.format("__import__('os').getpid() > 0")))
    assert [each.element for each in problems] == ["a_end"]
    assert "no variable named True" in Trial(diagram(arrows.format("True"))).do("a").error


def test_variables_stay_exact_when_stored_with_their_keys_reordered():
    values = {"z": Decimal("0.100000000000000000000000000001"), "a": {"when": NOW, "s": "@x"}}
    inner = human("b", for_each(items="[z, a]", collect="runs"), result="r")
    trial = Trial(diagram("start -> a -> b -> end", inner), **values)
    trial.do("a").do("b", Decimal("1E-18"), nth=1).do("b", None)
    runs = [{"item": values["a"], "r": Decimal("1E-18")}, {"item": values["z"], "r": None}]
    assert trial.variables == {**values, "runs": runs}


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_branchs_stale_value_does_not_overwrite_the_others_at_a_join(order):
    arrows = "start -> split -> a -> join -> end; split -> b -> join"
    xml = diagram(arrows, SPLIT, JOIN, human("a", result="x"), human("b", result="y"))
    trial = Trial(xml, x="old", y="old")
    assert not trial.do(order[0], "new").is_complete
    assert trial.do(order[1], "new").is_complete
    assert trial.variables == {"x": "new", "y": "new"}


def test_a_failure_fires_its_own_boundary_and_not_the_one_beside_it():
    arrows = "start -> split -> a; split -> b; caught_a -> mend_a; caught_b -> mend_b"
    xml = diagram(arrows, SPLIT, on_error("caught_a", "a"), on_error("caught_b", "b"))
    trial = Trial(xml).fail("a", status=503)
    assert trial.waiting == ["b", "mend_a"]
    assert trial.variables["error"] == {"name": "broken", "message": "It broke.", "status": 503}


@pytest.mark.parametrize(
    ("name", "status", "path"),
    [("Timeout", None, "named"), ("http_status", 404, "coded"), ("other", 500, "rest")],
)
def test_the_boundary_that_names_a_failure_comes_before_the_one_for_all(name, status, path):
    boundaries = on_error("e0", "a"), on_error("e1", "a", "timeout"), on_error("e2", "a", "404")
    xml = diagram("start -> a; e0 -> rest; e1 -> named; e2 -> coded", *boundaries)
    assert Trial(xml).fail("a", name, status).waiting == [path]


def test_a_failure_goes_out_through_sub_processes_and_withdraws_what_is_in_them():
    inner = sub_process(
        "inner", "start2 -> split -> a; split -> b", SPLIT, repeat=for_each(count=2)
    )
    outer = sub_process("outer", "start1 -> inner", inner, on_error("e1", "inner", "other"))
    xml = diagram("start -> outer -> end; e -> mend", outer, on_error("e", "outer", "broken"))
    trial = Trial(xml)
    assert not trial.run().catches(trial.visit("a"), CatchableError("unknown", ""))
    assert trial.fail("a", nth=1).waiting == ["mend"]
    assert (trial.outcomes["a", "withdrawn"], trial.outcomes["b", "withdrawn"]) == (1, 2)
    assert trial.do("mend").is_complete


def test_an_error_end_is_caught_outside_its_sub_process_or_fails_the_instance():
    inner = sub_process("s", "start1 -> oops", error_end("oops", "bad"), repeat=for_each(count=3))
    assert Trial(diagram("start -> s; e -> mend", inner, on_error("e", "s"))).waiting == ["mend"]
    trial = Trial(diagram("start -> split -> a; split -> s", SPLIT, inner))
    assert (trial.error, trial.waiting) == ("oops: oops (bad)", [])


def test_a_cycle_goes_on_past_a_thousand_elements_and_its_state_does_not_grow():
    xml = diagram("start -> a -> more -> a", put("more", "n", "n + 1"))
    trial = Trial(xml, n=0)
    size = len(trial.do("a").position.tokens)
    for _ in range(600):
        trial.do("a")
    assert (trial.variables, trial.waiting) == ({"n": 601}, ["a"])
    assert len(trial.position.tokens) < size + 5
    trial.position.visits = MAX_VISITS - 1
    assert "10,000 elements" in trial.do("a").error


def test_a_cycle_that_never_waits_fails_loudly():
    xml = diagram("start -> a -> b -> a", put("a", "n", "n + 1"), put("b", "m", "n"))
    assert "600 elements went by without a wait" in Trial(xml, n=0).error


def test_variables_cannot_grow_without_bound():
    xml = diagram("start -> a -> twice -> a", put("twice", "s", "s + s"))
    assert "256 KiB" in Trial(xml, s="x" * 140_000).do("a").error


def test_a_condition_on_a_tasks_only_flow_counts():
    xml = diagram("start -> a -[go]-> b")
    assert Trial(xml, go=True).do("a").waiting == ["b"]
    assert "no condition on its flows holds" in Trial(xml, go=False).do("a").error


@pytest.mark.parametrize("value", ["false", 1, [False], None])
def test_only_true_passes_a_gateway(value):
    xml = diagram("start -> x -[go]-> pay; x -> end", gateway_of("exclusive", "x", "x_end"))
    trial = Trial(xml, go=value)
    assert trial.waiting == []
    assert trial.error.startswith("x: ") and "neither true nor false" in trial.error


def test_a_boundary_timer_takes_effect_in_the_move_that_fires_it():
    timers = after("late", "a", "2h"), after("nudge", "a", "PT1H", interrupts=False)
    trial = Trial(diagram("start -> a -> end; late -> b; nudge -> remind", *timers))
    assert {t.element: t.due_at - NOW for t in trial.timers} == {
        "late": timedelta(hours=2),
        "nudge": timedelta(hours=1),
    }
    assert trial.fire("nudge").waiting == ["a", "remind"]
    assert trial.fire("late").waiting == ["b", "remind"]
    assert not trial.do("b").is_complete
    assert trial.do("remind").is_complete


def test_a_boundary_timer_covers_all_the_runs_of_an_activity_and_ends_with_it():
    xml = diagram(
        "start -> a -> b; late -> c", human("a", for_each(count=2)), after("late", "a", "1h")
    )
    assert len(Trial(xml).timers) == 1
    assert Trial(xml).do("a").fire("late").waiting == ["c"]
    assert Trial(xml).do("a").do("a").timers == []


@pytest.mark.parametrize(
    ("when", "due"),
    [
        (" 1H 30 Min ", "2030-01-31T10:30Z"),
        ("p1m", "2030-02-28T09:00Z"),
        ("2030-02-01T12:00:00+02:00", "2030-02-01T10:00Z"),
        ("2030-02-01", "2030-02-01T00:00Z"),
        ("2001-01-01", "2030-01-31T09:00Z"),
        ("=expires_at", "2030-03-01T00:00Z"),
        ('=now() + duration("P2D")', "2030-02-02T09:00Z"),
    ],
)
def test_a_timer_takes_a_moment_or_a_duration(when, due):
    trial = Trial(diagram("start -> t -> end", timer("t", when)), expires_at="2030-03-01T00:00:00Z")
    assert [each.due_at for each in trial.timers] == [datetime.fromisoformat(due)]
    assert trial.fire("t").is_complete


def test_a_parallel_join_in_a_cycle_waits_for_both_branches_in_every_round():
    arrows = "start -> split -> a -> join -> c -> split; split -> b -> join"
    trial = Trial(
        diagram(
            arrows.replace("start", "start -> m").replace("c -> split", "c -> m"),
            SPLIT,
            JOIN,
            gateway_of("exclusive", "m"),
        )
    )
    for first, second in ("ab", "ba", "ba", "ab"):
        assert trial.do(first).waiting == [second]
        assert trial.do(second).waiting == ["c"]
        trial.do("c")


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_an_inclusive_join_waits_for_just_the_branches_that_were_taken(order):
    arrows = """
        start -> any -[n > 1]-> a -> join -> last; any -[n > 2]-> b -> more -> join;
        any -[n > 9]-> c -> join; any -> d -> join
    """
    gateways = gateway_of("inclusive", "any", "any_d"), gateway_of("inclusive", "join")
    xml = diagram(arrows, *gateways, put("more", "m", "1"), step("b", "notify", message="x"))
    trial = Trial(xml, n=3)
    assert trial.do(order[0]).waiting == [order[1]]
    assert trial.do(order[1]).waiting == ["last"]
    assert Trial(xml, n=0).do("d").waiting == ["last"]


def test_an_inclusive_join_goes_on_once_the_other_token_has_gone_another_way():
    arrows = "start -> split -> a -> join -> last; split -> b -> join; late -> end"
    xml = diagram(arrows, SPLIT, gateway_of("inclusive", "join"), after("late", "b", "1h"))
    assert Trial(xml).do("a").fire("late").waiting == ["last"]


@pytest.mark.parametrize("kind", ["parallel", "inclusive"])
def test_a_join_takes_one_token_from_each_flow_and_keeps_the_rest(kind):
    arrows = """
        start -> split -> a1 -> a -> join -> c; split -> a2 -> a;
        split -> b1 -> b -> join; split -> b2 -> b
    """
    trial = Trial(
        diagram(arrows, SPLIT, gateway_of(kind, "join"), put("a", "v", "1"), put("b", "v", "1"))
    )
    assert trial.do("a1").do("a2").waiting == ["b1", "b2"]
    assert trial.do("b1").waiting == ["b2", "c"]
    assert trial.do("b2").do("c").do("c").is_complete


def test_a_join_that_can_never_fire_fails_the_instance():
    arrows = "start -> x -[true]-> a -> join -> end; x -[false]-> b -> join"
    trial = Trial(diagram(arrows, gateway_of("exclusive", "x"), JOIN)).do("a")
    assert trial.error == "join: it waits for a branch that can no longer come"


def test_terminating_ends_its_own_scope_only():
    inner = sub_process("s", "start1 -> split -> a -> stop; split -> b", SPLIT, terminate("stop"))
    trial = Trial(diagram("start -> s -> c -> stop1; start -> d", inner, terminate("stop1")))
    assert trial.do("a").waiting == ["c", "d"]
    assert trial.do("c").is_complete
    assert trial.outcomes["d", "withdrawn"] == 1


def test_a_loop_runs_while_its_condition_holds_up_to_its_maximum():
    xml = diagram("start -> a -> end", human("a", loop("again", loopMaximum=3), result="again"))
    assert Trial(xml).do("a", True).do("a", False).is_complete
    assert Trial(xml).do("a", True).do("a", True).do("a", True).is_complete


@pytest.mark.parametrize("sequential", [False, True])
def test_each_run_has_its_own_item_and_result(sequential):
    repeat = for_each(sequential, items="people", item="who", collect="votes")
    task = human("a", instructions="For {{ who }}", result="vote")
    xml = diagram("start -> s -> end", sub_process("s", "start1 -> a", task, repeat=repeat))
    trial = Trial(xml, people=["Ann", None, "Cy"])
    assert len(trial.waiting) == (1 if sequential else 3)
    assert trial.open[trial.visit("a")].arguments["instructions"] == "For Ann"
    assert trial.do("a", 1).do("a", 2).do("a", 3).is_complete
    assert [(v["who"], v["vote"]) for v in trial.variables["votes"]] == [
        ("Ann", 1),
        (None, 2),
        ("Cy", 3),
    ]
    assert "vote" not in trial.variables
    assert Trial(xml, people=[]).variables["votes"] == []
    assert "100 at most" in Trial(xml, people=[0] * 101).error


def test_two_of_three_approvals_withdraw_the_third():
    repeat = for_each(count=3, collect="votes", until="count(votes[ok]) = 2")
    trial = Trial(diagram("start -> a -> b", human("a", repeat, result="ok")))
    assert trial.do("a", True).do("a", True).waiting == ["b"]
    assert trial.outcomes["a", "withdrawn"] == 1


def test_an_element_may_have_a_name_that_the_library_uses():
    trial = Trial(diagram("start -> Start -> End -> Root"))
    assert trial.do("Start").do("End").waiting == ["Root"]


_blocks = st.recursive(
    st.sampled_from([("task",), ("value",)]),
    lambda inner: st.tuples(
        st.sampled_from(["series", "parallel", "inclusive", "exclusive", "loop", "each", "cycle"]),
        st.lists(st.tuples(st.booleans(), inner), min_size=2, max_size=3),
    ),
    max_leaves=7,
)


def _drawn(block, ids, arrows, elements):
    """Draws it. Gives its first and last element, and how often each task must be done."""
    kind, name = block[0], f"n{next(ids)}"
    if kind in ("task", "value"):
        elements.append(human(name) if kind == "task" else put(name, "v", "1"))
        return name, name, Counter([name])
    if kind in ("loop", "each"):
        own_arrows, own = [], []
        first, _, done = _drawn(block[1][0][1], ids, own_arrows, own)
        repeat = loop(loopMaximum=2) if kind == "loop" else for_each(block[1][1][0], count=2)
        joined = ";".join([f"start{name} -> {first}", *own_arrows])
        elements.append(sub_process(name, joined, *own, repeat=repeat))
        return name, name, done + done
    if kind == "cycle":
        first, last, done = _drawn(block[1][0][1], ids, arrows, elements)
        elements += [put(name, name, "0"), put(f"{name}r", name, f"{name} + 1")]
        elements += [
            gateway_of("exclusive", f"{name}x", f"{name}x_{name}z"),
            put(f"{name}z", "v", "1"),
        ]
        arrows += [f"{name} -> {name}r -> {first}", f"{last} -> {name}x -> {name}z"]
        arrows.append(f"{name}x -[{name} < 2]-> {name}r")
        return name, f"{name}z", done + done
    parts = [_drawn(part, ids, arrows, elements) for _, part in block[1]]
    if kind == "series":
        arrows += [f"{a[1]} -> {b[0]}" for a, b in pairwise(parts)]
        return parts[0][0], parts[-1][1], sum((part[2] for part in parts), Counter())
    holds = [kind == "parallel" or each for each, _ in block[1][:-1]] + [True]
    elements += [gateway_of(kind, name), gateway_of(kind, f"{name}j")]
    for (first, last, _), is_true in zip(parts, holds, strict=True):
        arrow = "->" if kind == "parallel" else f"-[{str(is_true).lower()}]->"
        arrows += [f"{name} {arrow} {first}", f"{last} -> {name}j"]
    taken = [part[2] for part, is_true in zip(parts, holds, strict=True) if is_true]
    return name, f"{name}j", sum(taken[:1] if kind == "exclusive" else taken, Counter())


@settings(max_examples=150)
@given(_blocks, st.randoms(use_true_random=False))
def test_any_nesting_done_in_any_order_does_each_task_as_often_as_drawn(block, random):
    arrows, elements = [], []
    first, last, expected = _drawn(block, count(), arrows, elements)
    trial = Trial(diagram(";".join([f"start -> {first}", f"{last} -> end", *arrows]), *elements))
    while trial.waiting:
        element = random.choice(trial.waiting)
        trial.do(element, nth=random.randrange(trial.waiting.count(element)))
    assert (trial.error, trial.is_complete, trial.open) == (None, True, {})
    done = Counter(trial.passed)
    assert {name: done[name] for name in expected} == expected
    assert done["end"] == 1
