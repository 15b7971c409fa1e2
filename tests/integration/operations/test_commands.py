"""The commands, with the private PostgreSQL cluster."""

import os
import re
import signal
import socket
import subprocess
import sys
import sysconfig
from contextlib import suppress

import httpx
import psutil
import psycopg
import pytest
import tomlkit

from gateway.core.errors import SetupError
from gateway.demo.run import free_port
from gateway.demo.setup import FIXED_RATES
from gateway.infra.db.cluster import PrivateCluster
from gateway.infra.db.roles_login import ROLES_LOGIN
from gateway.infra.host import bundle
from gateway.operations.backups.recovery_key import public_half
from gateway.operations.backups.restoring import require_stopped
from tests.support.commands import family_of, in_background, is_alive, running_demo, tillwatch
from tests.support.gateway import section_for
from tests.support.shop import Shop, pay, pay_and_confirm
from tests.support.vyper_code import ROOT
from tests.support.waiting import eventually

INIT = ("init", "--store-name", "Tea", "--email", "owner@example.com")


def create_when_up(shop):
    def attempt():
        try:
            order = {"amount": "10", "network": "dev-a", "asset": "USDC"}
            reply = shop.http.post("/payment", json=order)
        except httpx.TransportError:
            return None
        assert reply.status_code in (201, 503), reply.text
        return reply.is_success and reply.json()

    return eventually(attempt)


def test_from_init_to_a_paid_payment_through_every_kind_of_kill(tmp_path, chain):
    # Longer than a socket's path may be, and with a space.
    folder = tmp_path / ("long name " * 10).strip()
    folder.mkdir()
    port = free_port()
    initialised = tillwatch(folder, *INIT, "--public-url", f"http://127.0.0.1:{port}")
    shop = Shop(f"http://127.0.0.1:{port}", re.search(r"tw_test_\w+", initialised.stdout)[0])
    config, data_dir = folder / "tillwatch.toml", folder / "tillwatch-data"
    assert [path.stat().st_mode & 0o077 for path in (config, data_dir / "secret.key")] == [0, 0]
    recovery_key = re.search(r"AGE-SECRET-KEY-1\w+", initialised.stdout)[0]
    assert (data_dir / "recovery.pub").read_text().strip() == public_half(recovery_key)
    cluster = PrivateCluster(data_dir)
    assert cluster.server() is None
    assert "already has a store" in tillwatch(folder, *INIT).stderr

    settings = tomlkit.parse(config.read_text())
    rates = {"sources": [], "fixed": FIXED_RATES}
    settings.update(rates=rates, networks={"dev-a": section_for(chain)})
    config.write_text(tomlkit.dumps(settings))
    assert chain.wallet in tillwatch(folder, "wallet", "dev-a", chain.wallet.lower()).stdout

    with in_background(folder, "serve") as serve:
        payment = create_when_up(shop)
        assert [
            each for each in cluster.server().net_connections() if each.family != socket.AF_UNIX
        ] == []
        for victim in [*psutil.Process(serve.pid).children(), cluster.server()]:
            victim.kill()
        pay(chain, payment)
        create_when_up(shop)
        shop.wait_for_deposits(payment, "confirming")

        killed = eventually(cluster.server)
        killed.kill()
        # A killed server is still listed for a moment, and its connections still answer.
        eventually(lambda: not is_alive(killed))
        restarted = eventually(cluster.server)
        create_when_up(shop)

        family = family_of(serve, data_dir)
        restarted.kill()
        serve.kill()
        eventually(lambda: not any(map(is_alive, family)))

    chain.mine(2)
    with in_background(folder, "--config", config, "serve") as serve:
        create_when_up(shop)
        shop.wait_for(payment, "FILLED")
        assert shop.event_names(payment).count("payment.filled") == 1
        with cluster.in_use(guarded=False) as url, psycopg.connect(url, autocommit=True) as admin:
            others = """
                SELECT DISTINCT usename FROM pg_stat_activity
                WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
            """
            assert admin.execute(others).fetchall() == [(ROLES_LOGIN,)]
            with pytest.raises(SetupError, match="in use"):
                require_stopped(admin)
        family = family_of(serve, data_dir)
        serve.send_signal(signal.SIGINT)
        assert serve.wait() == 0
    eventually(lambda: not any(map(is_alive, family)))
    assert cluster.server() is None


def test_a_role_refuses_a_database_that_is_not_its_own(tmp_path, cluster, database_url):
    def error_of(command, url, key):
        variables = {"TILLWATCH_DATABASE_URL": url, "TILLWATCH_SECRET_KEY": 64 * key}
        variables["TILLWATCH_RATES__SOURCES"] = "[]"
        return tillwatch(tmp_path, *command.split(), **variables).stderr

    assert "tillwatch migrate" in error_of("web", cluster, "a")
    assert "at revision" in error_of("migrate", database_url, "a")
    assert "secret_key: is not the key" in error_of("worker", database_url, "b")
    assert "network: must be one of" in error_of("watch nowhere", database_url, "a")
    unreachable = error_of("migrate", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db", "a")
    assert unreachable.startswith("tillwatch: database_url:")
    assert "hunter2" not in unreachable
    unclear = error_of("migrate", "postgresql://me:h@un/ter2@127.0.0.1/db", "a")
    assert "where the password ends" in unclear


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["serve"], "does not exist. Create it with: tillwatch init"),
        (["init"], "--store-name is required"),
        ([*INIT, "--asset", "USDC,U$DT"], "asset: a symbol has"),
        ([*INIT, "--password", "short"], "password: must have at least"),
        (["demo"], "anvil is not installed. Install it with: npm install"),
    ],
)
def test_what_is_missing_is_said_in_one_line(tmp_path, arguments, line):
    finished = tillwatch(tmp_path, *arguments, PATH="")
    assert finished.returncode == 1
    (message,) = finished.stderr.splitlines()
    assert line in message
    assert list(tmp_path.iterdir()) == []


def test_the_demo_keeps_off_a_real_gateways_folder(tmp_path):
    (tmp_path / "tillwatch.toml").write_text("# mine")
    refused = tillwatch(tmp_path, "demo", "--data-dir", ".", "--port", str(free_port()))
    assert "belongs to a real gateway" in refused.stderr
    assert (tmp_path / "tillwatch.toml").read_text() == "# mine"


def install_from_wheel(folder):
    """Into an environment that borrows this one's libraries, but cannot see the checkout."""

    def run(*arguments):
        subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)

    run("build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    run("venv", "--without-pip", folder / "venv")
    run(
        "pip",
        "--python",
        folder / "venv/bin/python",
        "install",
        "--no-deps",
        "--no-index",
        *folder.glob("*.whl"),
    )
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv/bin/tillwatch"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return install_from_wheel(tmp_path_factory.mktemp("wheel"))


def test_a_wheel_has_the_deployment_files_and_all_the_docs_that_it_points_to(tmp_path, program):
    def run(*arguments):
        environment = {"PATH": os.environ["PATH"]}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        return subprocess.run([program, *arguments], **options)

    assert run("deploy-files", "out").returncode == 0
    out = tmp_path / "out"
    assert "is not empty" in run("deploy-files", "out").stderr
    written = {path.relative_to(out): path for path in out.rglob("*") if path.is_file()}
    assert written.keys() == {*bundle.bundled_files(), *bundle.code_files()}
    assert all(path.read_bytes() == (ROOT / name).read_bytes() for name, path in written.items())
    assert os.access(out / "deploy/check", os.X_OK)
    # What the repository has besides is an operator's own, such as a `.env`.
    kept = {path.relative_to(ROOT) for path in ROOT.glob("deploy/**/[!.]*") if path.is_file()}
    assert {name for name in kept if name.suffix != ".pyc"} <= written.keys()

    readable = [path for path in written.values() if "editor-files" not in path.parts]
    text = "\n".join(path.read_text(errors="replace") for path in readable)
    files = set(re.findall(r"(?<![\w/.])(?:docs/[\w/-]+\.md|deploy/[\w/.-]*\w)", text))
    assert len(files) > 10
    assert [name for name in files if not (out / name).exists()] == []
    pointers = {
        *re.findall(r"tillwatch docs ([a-z-]+)(?: ([a-z0-9-]+))?`", text),
        *re.findall(r"}}/docs/(?!api-reference)([\w-]+)(?:#([\w-]+))?", text),
    }
    assert ("networks", "when-a-network-halts") in pointers
    for page, section in pointers:
        assert run("docs", page, section).stdout.startswith("#"), (page, section)
    assert "It has: networks" in run("docs", "networks", "nowhere").stderr


def test_the_demo_runs_from_a_wheel_and_picks_up_where_it_stopped(tmp_path, program):
    with running_demo(tmp_path, program=program) as demo:
        for page in "networks", "api-reference":
            assert httpx.get(f"{demo.info['url']}/docs/{page}", trust_env=False).is_success
        payment = demo.shop.quoted("1500", currency="JPY", network="dev-b", asset="USDT")
        assert payment["quote"]["amount"] == "10"
        pay(demo.chain("dev-b"), payment)
        demo.shop.wait_for_deposits(payment, "confirming")
        page = httpx.get(payment["url"], trust_env=False).text
        assert "Confirming your payment" in page
        stylesheet = re.search(r'href="(/static/tillwatch.css[^"]*)', page)[1]
        assert httpx.get(demo.info["url"] + stylesheet, trust_env=False).is_success
        genesis = demo.chain("dev-a").web3.eth.get_block(0)["hash"]
        family = family_of(demo.process, tmp_path)
        demo.process.terminate()
        assert demo.process.wait() == 0
    eventually(lambda: not any(map(is_alive, family)))

    with running_demo(tmp_path, block_time=1, program=program) as again:
        assert again.info["api_key"] == demo.info["api_key"]
        again.shop.wait_for_delivery(payment, "payment.filled", "delivered")
        second = again.shop.quoted(asset="ETH")
        pay_and_confirm(again.chain("dev-a"), second)
        again.shop.wait_for(second, "FILLED")
        eventually(
            lambda: [each["state"] for each in again.shop.items("/settlement")] == 2 * ["SUCCESS"]
        )
        for process in [psutil.Process(again.process.pid), *family_of(again.process, tmp_path)]:
            # The children of a killed demo leave by themselves, and may be the quicker.
            with suppress(psutil.NoSuchProcess):
                process.kill()

    # As when the kill comes while anvil saves.
    (tmp_path / "dev-a.json").write_text('{"block": {')
    with running_demo(tmp_path, program=program) as after_kill:
        assert after_kill.chain("dev-a").web3.eth.get_block(0)["hash"] == genesis
        for network, asset in (("dev-a", "USDC"), ("litecoin-regtest", "LTC")):
            payment, chain = after_kill.shop.quoted("1", network, asset), after_kill.chain(network)
            pay(chain, payment)
            chain.mine(3)
            after_kill.shop.wait_for(payment, "FILLED")
