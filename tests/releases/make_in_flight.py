"""Made `first/in_flight.dump`, once: the first release's data, stopped with a sweep and a refund
signed and not mined. The chain is still the one in `first/chains.json.xz`.

    old=$(mktemp -d) && git archive 679158b | tar -x -C "$old"
    python -m tests.releases.make_in_flight "$old"
"""

import shutil
import sys
import tempfile
from pathlib import Path

from gateway.infra.db.cluster import PrivateCluster
from gateway.operations.backups import dumps
from tests.releases.test_first_release import (
    FIRST,
    PAYEE,
    PAYMENTS,
    Installation,
    saved_chains,
)
from tests.support.waiting import eventually


def make(folder, cluster, chains, old_code):
    installation = Installation(folder, cluster, chains)
    installation.unpack()
    installation.variables["PYTHONPATH"] = old_code
    installation.sql("UPDATE work SET due_at = now() + interval '1 day' WHERE kind = 'delivery'")
    installation.sql("UPDATE holding SET is_requested = true, is_new = true")
    chains[0].rpc("evm_setAutomine", False)
    with installation.running("serve", program=(sys.executable, "-m", "gateway")):
        refunded = PAYMENTS["swept_coin"]["reference_id"]
        installation.shop.post("/refund", reference_id=refunded, amount="0.05", address=PAYEE)
        unmined = "SELECT DISTINCT purpose FROM sending WHERE block_height IS NULL ORDER BY 1"
        eventually(lambda: installation.sql(unmined) == [("refund",), ("sweep",)])
    assert installation.sql("TABLE alembic_version") == [("0001",)]
    with dumps.dump(installation.database_url) as dump, (FIRST / "in_flight.dump").open("wb") as to:
        shutil.copyfileobj(dump, to)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as temporary,
        tempfile.TemporaryDirectory() as server,
        PrivateCluster(Path(server)).in_use() as cluster,
        saved_chains(Path(temporary)) as chains,
    ):
        make(Path(temporary), cluster, chains, sys.argv[1])
