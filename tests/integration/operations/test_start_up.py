"""Each command loads only what it needs."""

import subprocess
import sys

from tests.support.commands import TILLWATCH

SHOW_MODULES = "import sys, {}; print(*sys.modules)"


def packages(names):
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def loaded_by(*modules):
    script = SHOW_MODULES.format(", ".join(modules))
    return packages(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_imports_no_library_but_click(tmp_path):
    command = [sys.executable, "-v", TILLWATCH, "--help"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "serve" in finished.stdout
    lines = [line for line in finished.stderr.splitlines() if line.startswith("import '")]
    assert packages(line.split("'")[1] for line in lines) - loaded_by("click") == {"gateway"}


def test_the_roles_start_without_the_heavy_libraries():
    loaded = loaded_by("gateway.roles.web", "gateway.roles.worker", "watchers.main")
    heavy = {"alembic", "eth_account", "pydantic", "SpiffWorkflow", "sqlalchemy", "web3"}
    assert "psycopg" in loaded
    assert loaded & heavy == {"sqlalchemy"}
    assert not loaded_by("gateway.roles.worker", "watchers.main") & heavy


def test_a_deeply_nested_reply_does_not_kill_a_process_that_has_signed():
    script = """if True:
        import json
        from gateway.networks.evm import calls
        calls.load_libraries()
        json.loads(200_000 * "[")
    """
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "RecursionError" in finished.stderr
