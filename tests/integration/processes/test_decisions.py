"""Stored decisions, through the API and the dashboard."""

import asyncio
from decimal import Decimal

import pytest
import uvloop

from gateway.core import clock
from gateway.core.errors import NotFound
from gateway.infra.db.database import Database
from gateway.processes.decisions.evaluations import evaluate
from tests.support.dashboard import add_person, text_of
from tests.support.diagrams.dmn import dmn, risk_table, table
from tests.support.diagrams.processes import process_shop


@pytest.fixture
def shop(gateway):
    shop = process_shop(gateway)
    shop.post("/decision", xml=risk_table())
    shop.post("/decision/risk/publish")
    return shop


def redraft(shop, xml, **fields):
    return shop.http.patch("/decision/risk", json={"xml": xml, **fields})


def risk_of(shop, amount, **fields):
    return shop.post("/decision/risk/evaluate", inputs={"amount": amount}, **fields)


def code_of(reply):
    return reply.status_code, reply.json()["code"]


def test_a_draft_decides_nothing_until_it_is_published_and_versions_stay(shop):
    assert redraft(shop, risk_table(10), revision=1).json()["draft_differs"]
    assert code_of(redraft(shop, risk_table(20), revision=1)) == (409, "stale_revision")
    assert risk_of(shop, "500")["result"] == "low"
    assert [shop.post("/decision/risk/publish")["version"] for _ in range(2)] == [2, 2]
    assert risk_of(shop, "500")["result"] == "high"

    first = shop.get("/decision/risk/version", limit=1)
    (older,) = shop.items("/decision/risk/version", after=first["next"])
    assert (first["items"][0]["number"], older["number"]) == (2, 1)
    assert shop.get("/decision/risk/xml", version=1)["xml"] == risk_table()
    assert [each["decision_version"] for each in shop.items("/evaluation")] == [2, 1]


def test_what_cannot_run_is_kept_as_a_draft_but_never_published(shop):
    assert redraft(shop, dmn(table("amount || risk\n== 1 || 1"))).is_success
    refused = shop.http.post("/decision/risk/publish")
    assert code_of(refused) == (400, "cannot_run")
    assert "Risk, rule 1, amount: cannot be read" in refused.json()["detail"]
    assert "DOCTYPE" in redraft(shop, f"<!DOCTYPE a>{risk_table()}").text
    assert risk_of(shop, 1001)["result"] == "high"

    assert code_of(shop.http.post("/decision", json={"name": " RISK "})) == (409, "key_taken")
    assert shop.post("/decision", name='Fees & "such" {0}')["key"] == "fees_such_0"
    assert code_of(shop.http.post("/decision/fees_such_0/evaluate")) == (409, "not_published")
    assert shop.http.delete("/decision/fees_such_0").status_code == 204
    assert code_of(shop.http.delete("/decision/risk")) == (409, "was_published")


def test_each_evaluation_is_recorded_exactly_and_with_only_what_it_read(shop):
    body = '{"inputs": {"amount": 1000.000000000000000001, "email": "buyer@example.com"}}'
    answer = shop.http.post("/decision/risk/evaluate", content=body).json()
    assert answer["inputs"] == {"amount": "1000.000000000000000001"}
    assert (answer["result"], answer["hits"]) == ("high", [{"decision": "Risk", "rules": [1]}])
    assert shop.get(f"/evaluation/{answer['id']}") == answer

    failed = shop.http.post("/decision/risk/evaluate", json={"inputs": {"amount": "1,500"}})
    assert code_of(failed) == (400, "evaluation_failed")
    assert "use a dot" in shop.items("/evaluation")[0]["error"]
    huge = shop.http.post("/decision/risk/evaluate", content='{"inputs": {"amount": 1e9999999}}')
    assert "out of range" in huge.json()["detail"]


def test_a_step_that_runs_again_gets_its_first_result(gateway, shop):
    async def step(unit):
        variables = {"amount": Decimal(500)}
        return await evaluate(
            unit, shop.store_id, "risk", variables, clock.now(), idempotency_key="step-1"
        )

    async def five_at_once():
        async with Database(gateway.database_url) as database:
            return await asyncio.gather(*(database.run(step) for _ in range(5)))

    first = uvloop.run(five_at_once())
    redraft(shop, risk_table(10))
    shop.post("/decision/risk/publish")
    (recorded,) = shop.items("/evaluation")
    answers = {(each.id, each.result) for each in first + uvloop.run(five_at_once())}
    assert answers == {(recorded["id"], "low")}


def test_evaluations_at_once_each_get_their_own_stores_table(gateway, shop):
    strict, without = process_shop(gateway), process_shop(gateway)
    strict.post("/decision", xml=risk_table(10))
    strict.post("/decision/risk/publish")

    async def at_once():
        async with Database(gateway.database_url) as database:

            def judge(asker):
                asked = asker.store_id, "risk", {"amount": Decimal(500)}, clock.now()
                return database.run(lambda unit: evaluate(unit, *asked))

            askers = 3 * [shop, strict, without]
            return await asyncio.gather(*map(judge, askers), return_exceptions=True)

    results = [getattr(each, "result", type(each)) for each in uvloop.run(at_once())]
    assert results == 3 * ["low", "high", NotFound]
    for asker, recorded in (shop, 3 * ["low"]), (strict, 3 * ["high"]), (without, []):
        assert [each["result"] for each in asker.items("/evaluation")] == recorded


def test_an_experiment_splits_stably_shows_both_sides_and_ends_in_adoption(shop):
    assert code_of(shop.http.post("/decision/risk/experiment")) == (409, "same_variants")
    redraft(shop, risk_table(10))
    experiment = shop.post("/decision/risk/experiment", percent_b=50)
    own = f"/experiment/{experiment['id']}"
    assert code_of(shop.http.post("/decision/risk/publish")) == (409, "experiment_running")

    answers = {n: risk_of(shop, 500, subject=f"customer-{n}") for n in range(40)}
    seen = {
        (each["variant"], each["decision_version"], each["result"]) for each in answers.values()
    }
    assert seen == {("A", 1, "low"), ("B", 2, "high")}
    for n, first in answers.items():
        assert risk_of(shop, 500 + n, subject=f" customer-{n}")["variant"] == first["variant"]

    in_b = [each for each in answers.values() if each["variant"] == "B"]
    shop.post(f"/evaluation/{in_b[0]['id']}/outcome", outcome=" Fraud ")
    a, b = 2 * (40 - len(in_b)), 2 * len(in_b)
    comparison = shop.get(own)["comparison"]
    assert comparison["evaluations"] == {"value": "All", "a": a, "b": b}
    assert {each["value"]: (each["a"], each["b"]) for each in comparison["results"]} == {
        '"low"': (a, 0),
        '"high"': (0, b),
    }
    assert comparison["outcomes"] == [{"value": "fraud", "a": 0, "b": 1}]

    assert shop.post(f"{own}/adopt", variant="b")["adopted"] == "B"
    assert code_of(shop.http.post(f"{own}/adopt", json={"variant": "A"})) == (
        409,
        "experiment_over",
    )
    assert {risk_of(shop, 500, subject=f"customer-{n}")["result"] for n in range(10)} == {"high"}

    again = shop.post("/decision/risk/experiment", version_b=1, percent_b=99)
    assert risk_of(shop, 500)["experiment_id"] == again["id"]
    shop.post(f"/experiment/{again['id']}/adopt", variant="A")
    assert shop.get("/decision/risk")["version"] == 2


def test_the_dashboard_imports_tries_restores_and_exports(gateway, shop):
    owner = add_person(gateway, shop)
    xml = dmn(table('country: string || fee\n"Ö" || "<b>"', name="Gebühr"))

    def upload(path, content):
        return owner.post(path, {"file": ("a.dmn", content)})

    assert "is not well-formed" in text_of(upload("~/decisions/import", b"PK\3\4"))
    assert upload("~/decisions/import", xml.encode("utf-16")).status_code == 303
    assert owner.get("~/decisions/gebuhr/export").text == xml
    tried = owner.get("~/decisions/gebuhr", **{"try": "1", "in:country": " Ö "})
    assert "Match" in tried.text and "<b>" not in tried.text
    assert shop.items("/evaluation") == []
    assert "None yet" in owner.read("~/decisions/gebuhr/evaluations")

    stale = upload("~/decisions/risk/edit?revision=7&publish=1", risk_table(10)).json()
    assert (stale["revision"], stale["published"]) == (None, None)
    assert upload("~/decisions/risk/edit?revision=1&publish=1", risk_table(10)).json()["published"]
    owner.submit("~/decisions/risk/restore", version="1", revision="2")
    assert shop.get("/decision/risk/xml")["xml"] == risk_table()
    assert "Published version 2 of the decision risk" in owner.read("~/settings/audit")
