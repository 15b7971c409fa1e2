"""Diagrams that were drawn for people, in other modellers, run as they are."""

import pytest

from gateway.processes.diagrams.element_settings import split
from gateway.processes.diagrams.reading import read_model
from gateway.processes.files.safe_xml import xml_text
from tests.support.diagrams.bpmn import call, diagram, element, gateway_of, human, loop, put
from tests.support.shared_data import shared_file
from tests.unit.processes.test_process_engine import Trial


def warnings(xml):
    return {each.element: each.why for each in read_model(xml)[0].warnings}


def ways(trial):
    (visit,) = trial.open.values()
    return split(visit.node.settings["decisions"])


def choose(trial, way):
    (number,) = trial.open
    return trial.apply(trial.run().complete(number, {"decision": way}))


def tasks(*ids):
    return [element("task", each) for each in ids]


@pytest.mark.parametrize(
    ("name", "routes"),
    [
        ("A.1.0", {None: "1 2 3"}),
        ("A.2.0", {"task 2": "1 2", "task 3": "1 3", "task 4": "1 4"}),
        ("A.2.1", {"default": "1 2", "task 3": "1 3", "task 4": "1 4 3"}),
    ],
)
def test_the_miwgs_simple_models_run_to_their_end_by_every_route(name, routes):
    xml = xml_text(shared_file(f"processes/miwg/{name}.bpmn").read_bytes())
    nodes = read_model(xml)[0].nodes
    for way, expected in routes.items():
        trial = Trial(xml)
        if way:
            assert sorted(ways(trial)) == list(routes)
            choose(trial, way)
        done = [each for each in trial.passed if nodes[each].name.startswith("Task")]
        assert trial.is_complete and set(done) <= warnings(xml).keys()
        assert [nodes[each].name[-1] for each in done] == expected.split()


@pytest.mark.parametrize(
    ("idle", "why"),
    [
        (element("task", "a"), "plain task"),
        (element("task", "a", loop()), "plain task"),
        (element("serviceTask", "a"), "no step"),
        (element("scriptTask", "a", "<script> </script>"), "no step"),
        (element("subProcess", "a"), "empty"),
        (element("callActivity", "a"), "calls nothing"),
        (call("a", "tw:collapsed"), "calls nothing"),
    ],
)
def test_work_that_is_only_named_passes_with_a_warning(idle, why):
    trigger = "<escalationEventDefinition/>"
    boundary = element("boundaryEvent", "b", trigger, plain={"attachedToRef": "a"})
    xml = diagram("start -> a -> end; b -> never", idle, boundary)
    xml = xml.replace("<process", '<process id="collapsed"/><process', 1)
    assert Trial(xml).passed == ["start", "a", "end"]
    assert why in warnings(xml)["a"] and "never fires" in warnings(xml)["b"]


@pytest.mark.parametrize("acting", [put("b", "n", 1), call("b", "prc_1")])
@pytest.mark.parametrize("blank", ["serviceTask", "callActivity"])
def test_a_blank_step_among_steps_that_act_is_still_refused(blank, acting):
    xml = diagram("start -> a -> b -> c", element(blank, "a"), acting, *tasks("c"))
    assert [each.element for each in read_model(xml)[1]] == ["a"]


def test_a_gateway_without_conditions_asks_a_person_each_time():
    names = {"again": 'Yes, "again"', "end": 'yes "again"'}
    ends = [
        element(tag, each, plain={"name": names[each]})
        for tag, each in (("task", "again"), ("endEvent", "end"))
    ]
    xml = diagram("start -> x -> again -> x -> end", gateway_of("exclusive", "x", "x_end"), *ends)
    trial = Trial(xml)
    assert "an operator is asked" in warnings(xml)["x"]
    again, leave = ways(trial)
    assert (again, leave) == ('1. yes "again"', '2. yes "again"')
    assert choose(trial, again).waiting == ["x"]
    assert choose(trial, leave).is_complete


def from_itp(xml):
    return xml.replace("xmlns:tw", 'xmlns:itp="http://www.itp-commerce.com/BPMN2.0" xmlns:tw')


@pytest.mark.parametrize("default", [None, "x_b"])
def test_a_placeholder_for_a_condition_leaves_the_choice_to_a_person(default):
    arrows = "start -> x -[_undefined]-> a; x -[_undefined]-> b"
    xml = diagram(arrows, gateway_of("exclusive", "x", default))
    assert "an operator is asked" in warnings(from_itp(xml))["x"]
    for way in ("a", "b"):
        assert choose(Trial(from_itp(xml)), way).waiting == [way]
    # In any other file it is a variable.
    assert Trial(xml, _undefined=True).waiting == ["a"]


@pytest.mark.parametrize(
    ("fork", "other"),
    [
        (gateway_of("exclusive", "x"), "x -[n > 1]-> b"),
        (gateway_of("exclusive", "x"), ""),
        (gateway_of("inclusive", "x"), "x -[_undefined]-> b"),
        (human("x", decisions="approve, reject"), "x -> b"),
    ],
)
def test_a_placeholder_is_refused_where_nobody_would_be_asked(fork, other):
    xml = from_itp(diagram(f"start -> x -[_undefined]-> a; {other}", fork))
    (problem,) = read_model(xml)[1]
    assert problem.element == "x" and "condition" in problem.why and "x_a" in problem.why


def test_a_fork_that_takes_every_flow_for_want_of_conditions_says_so():
    xml = diagram("start -> x -> a; x -> b", gateway_of("inclusive", "x"))
    assert Trial(xml).waiting == ["a", "b"] and "all of them are taken" in warnings(xml)["x"]
    xml = diagram("start -> x -> a; x -> b", human("x", decisions="approve, reject"))
    assert "all of them are taken" in warnings(xml)["x"]


def test_of_several_pools_the_one_that_is_set_up_runs():
    def with_a_pool(xml, task):
        other = element("process", "q", element("startEvent", "s"), task)
        pool = '<collaboration><participant id="pool" processRef="q"/></collaboration>'
        return xml.replace("<process", f"{pool}{other}<process", 1)

    ours = diagram("start -> a", human("a", team="owners"))
    assert Trial(with_a_pool(ours, "")).waiting == ["a"]
    assert "one pool" in warnings(with_a_pool(ours, ""))["pool"]
    assert "one pool" in read_model(with_a_pool(ours, human("b", team="owners")))[1][0].why
    marked = ours.replace("<process", '<process isExecutable="true"')
    assert "one pool" in warnings(with_a_pool(marked, human("b", team="owners")))["pool"]
