import subprocess
import sys

import pytest
import uvloop

from gateway.demo.lightning_channel import LightningChannel
from tests.simulation.planted import BUGS, ROOT
from tests.simulation.run import torture


# A slow machine makes the run longer, and no less right.
@pytest.mark.timeout(1800)
def test_a_short_run_under_every_kind_of_fault_breaks_no_rule(tmp_path):
    result = uvloop.run(torture(tmp_path, seed=1, payments=60, patience_seconds=300))
    assert result.findings == []
    assert result.tally["orders"] == 60
    for fault in (
        *("kills", "reorgs", "freezes", "crashes of PostgreSQL", "spells of faulty nodes"),
        *("spells of an exhausted quota", "invented deposits", "restores", "sweeps by strangers"),
        *("transactions lost", "verdicts to clear", "payees paid"),
        *("messages sent", "calls from processes", "pages opened"),
    ):
        assert result.tally[fault], fault
    for behaviour in ("exactly", "exactly on tron", "exactly on solana"):
        assert result.outcomes[behaviour]["filled"], behaviour
    assert result.tally["invoices paid"] or LightningChannel(0).missing()


@pytest.mark.parametrize("name", BUGS)
def test_each_planted_bug_still_has_its_place_in_the_source(name):
    for file, right, _ in BUGS[name].edits:
        assert (ROOT / file).read_text().count(right) == 1


def test_the_model_shares_no_code_with_the_gateway():
    program = """if True:
        import importlib, pkgutil, sys
        from tests.simulation import model
        for module in pkgutil.iter_modules(model.__path__, f"{model.__name__}."):
            importlib.import_module(module.name)
        print(*{name.partition(".")[0] for name in sys.modules})
    """
    imported = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "tests" in imported
    assert not {"gateway", "watchers", "checkout_ui"} & set(imported)
