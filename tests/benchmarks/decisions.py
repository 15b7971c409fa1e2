"""Evaluating and publishing decision tables, small and large."""

import time
from functools import partial
from statistics import median

from tests.benchmarks.api import baselines
from tests.benchmarks.harness.load import load
from tests.benchmarks.harness.stock import FEW, staged
from tests.support.dashboard import add_person
from tests.support.diagrams.dmn import dmn, table
from tests.support.diagrams.processes import switch_on

# The last rule alone matches, so all are read.
INPUTS = {"inputs": {"amount": "0.5", "asset": "ETH"}}
EVALUATIONS = 1_000_000
FILL = """
    INSERT INTO evaluation (
        id, store_id, decision_id, decision_version, experiment_id, variant, inputs, result, hits,
        summary, created_at
    )
    SELECT 'evl_0' || n, %s, %s, 1, %s, (ARRAY['A', 'B'])[1 + n %% 2],
           '{}', n %% 5, '[]', n %% 5, now()
    FROM generate_series(%s::int, %s::int) AS n
"""


def rules(count):
    rows = [f'[{n}..{n + 1}) | "ETH", "LTC" || {n}' for n in reversed(range(count))]
    return dmn(table("\n".join(["amount: number | asset: string || fee: number", *rows])))


def milliseconds(call, rounds=5):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{1000 * median(times):,.0f} ms"


def run(folder, cluster, report):
    with staged(folder, cluster, FEW) as stage, baselines(stage) as (bare_insert, _):
        gateway, shop = stage.gateway, switch_on(stage.gateway, stage.shop)
        owner = add_person(gateway, shop)
        for count in (10, 100, 1000):
            own = f"/decision/{shop.post('/decision', key=f'of_{count}', xml=rules(count))['id']}"
            publish = partial(shop.post, f"{own}/publish")
            report.state(f"Publish a table of {count:,} rules", milliseconds(publish, rounds=1))
            paths = [f"/api/v1{own}/evaluate"]
            evaluate = partial(load, folder, shop.api_key, gateway.url, paths, INPUTS)
            report.compare("  evaluate and record", evaluate, bare_insert, rounds=3)
            page = partial(owner.read, f"~/decisions/of_{count}")
            report.state("  its page", milliseconds(page))

        shop.http.patch("/decision/of_10", json={"xml": rules(11)})
        experiment = shop.post("/decision/of_10/experiment")
        ids = shop.store_id, experiment["decision_id"], experiment["id"]
        for first, last in ((1, 1000), (1001, EVALUATIONS)):
            gateway.sql(FILL, *ids, first, last)
            page = partial(owner.read, "~/decisions/of_10")
            report.state(f"The page of an experiment with {last:,} evaluations", milliseconds(page))

        case = f"/case/{shop.post('/case', title='Busy')['id']}"
        note = partial(shop.post, f"{case}/note", note=200 * "x")
        report.state("Add a note to a new case", milliseconds(note))
        milliseconds(note, rounds=980)
        report.state("  to a case with 980", milliseconds(note))
