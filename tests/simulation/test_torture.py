import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import uvloop

from tests.simulation.run import names_only_reorged_refunds, torture


# A slow machine makes the run longer, and no less right.
@pytest.mark.timeout(1800)
def test_a_short_run_under_every_kind_of_fault_breaks_no_rule(tmp_path):
    result = uvloop.run(torture(tmp_path, seed=1, payments=100, patience_seconds=300))
    assert result.findings == []
    assert result.tally["orders"] == 100
    for fault in ("kills", "reorgs", "freezes", "crashes of PostgreSQL", "spells of faulty nodes"):
        assert result.tally[fault], fault
    assert result.outcomes["exactly"]["filled"]


def test_a_refund_beyond_the_deposits_is_excused_only_by_a_reorg_of_that_payment():
    events = [
        {"reference_id": "a", "deposits": [{"status": "orphaned"}]},
        {"reference_id": "b", "deposits": [{"status": "confirmed"}]},
    ]
    listings = [SimpleNamespace(events=events)]
    reorged = "  ! a: its refunds are 1 ETH more than its confirmed money.\n"
    assert names_only_reorged_refunds(reorged, listings)
    for other in ("  ! b: its refunds are 1 ETH more", "  ! a: it has 2 paid events"):
        assert not names_only_reorged_refunds(reorged + other, listings)
    assert not names_only_reorged_refunds("", listings)


def test_the_model_shares_no_code_with_the_gateway():
    program = """if True:
        import importlib, pkgutil, sys
        from tests.simulation import model
        for module in pkgutil.iter_modules(model.__path__, f"{model.__name__}."):
            importlib.import_module(module.name)
        print(*{name.partition(".")[0] for name in sys.modules})
    """
    root = Path(__file__).parents[2]
    imported = subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True).split()
    assert "tests" in imported
    assert not {"gateway", "watchers", "checkout_ui"} & set(imported)
