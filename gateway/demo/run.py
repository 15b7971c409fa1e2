"""The `demo` command."""

import fcntl
import os
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click
import httpx
from msgspec.structs import replace

from gateway.core.errors import SetupError
from gateway.demo import setup
from gateway.demo.dev_network import DevNetwork
from gateway.demo.networks import DEV_NETWORKS
from gateway.demo.state import STATE_FILE, DemoState, read_state, write_json
from gateway.infra.db.cluster import database_url
from gateway.infra.host.programs import postgres_folders
from gateway.infra.host.settings_file import PREFIX
from gateway.roles.configuration import configure
from gateway.roles.serve import load_what_roles_share, start_roles
from gateway.roles.signing_key_custody import leave_environments_key
from gateway.roles.supervisor import Supervisor, is_port_free, python_module, require_free_port

HOST = "127.0.0.1"


def free_port(preferred: int = 0) -> int:
    """For a minute the kernel gives it to nobody else, as a connection to it has just closed."""
    port = preferred if is_port_free(HOST, preferred) else 0
    with (
        socket.create_server((HOST, port)) as probe,
        socket.create_connection(probe.getsockname()),
    ):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


def run_demo(data_dir: Path | None, port: int, block_time: float, names: Sequence[str]) -> None:
    leave_environments_key()
    ports = _ports_of_networks(names)
    postgres_folders()
    require_free_port(HOST, port)
    # They belong to some real gateway, whose database the demo must stay out of.
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        del os.environ[name]

    with ExitStack() as resources, Supervisor() as supervisor:
        if data_dir is None:
            data_dir = Path(resources.enter_context(tempfile.TemporaryDirectory("", "tillwatch-")))
        folder = data_dir.absolute()
        config = folder / "tillwatch.toml"
        state = DemoState(f"http://{HOST}:{port}", free_port((port + 1) % 65536), block_time, ports)
        state = _claim_folder(folder, resources, state)
        quick = [chain for chain in state.chains if not chain.is_slow]
        for chain in state.chains:
            supervisor.start(chain.name, chain.command(folder))

        setup.write_config(config, port, state)
        settings, catalog = configure(config, "demo")
        resources.enter_context(database_url(settings, guarded=False))
        for chain in quick:
            supervisor.wait_until(chain.name, chain.is_up)
            chain.prepare()
        # In a child, so that this long-lived process never has the signing key.
        with subprocess.Popen(python_module(setup.__name__, str(config))) as setting_up:
            load_what_roles_share()
        if setting_up.returncode:
            raise SetupError("The demo's store could not be set up.")
        state = read_state(folder)

        start_roles(supervisor, config, catalog)
        supervisor.start("the shop", python_module("gateway.demo.shop", str(folder)))
        with httpx.Client(trust_env=False) as client:
            supervisor.wait_until("the gateway", lambda: _is_ready(client, state, quick))
        write_json(folder / "demo.json", setup.summary(config, state))
        _greet(folder, state)
        supervisor.keep_running()


def _ports_of_networks(names: Sequence[str]) -> dict[str, int]:
    """Of those that are named, which all have to run, or else of all that can run here."""
    if unknown := [name for name in names if name not in DEV_NETWORKS]:
        raise SetupError(f"The demo has no network {unknown[0]}. It has {', '.join(DEV_NETWORKS)}.")
    ports = {name: free_port() for name in names or DEV_NETWORKS}
    lacking = {name: why for name, at in ports.items() if (why := DEV_NETWORKS[name](at).missing())}
    for name, why in lacking.items():
        # The sample shop pays on the first network, unless another is chosen.
        if names or name == next(iter(DEV_NETWORKS)):
            raise SetupError(why)
        click.echo(f"Going on without {name}: {why}", err=True)
    return {name: port for name, port in ports.items() if name not in lacking}


def _claim_folder(folder: Path, resources: ExitStack, state: DemoState) -> DemoState:
    """Takes over the credentials of an earlier demo there, and keeps off anything else."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_a_demos = (folder / STATE_FILE).exists()
    if not is_a_demos and any((folder / name).exists() for name in ("tillwatch.toml", "postgres")):
        raise SetupError(f"{folder} belongs to a real gateway. Choose another --data-dir.")
    try:
        lock = resources.enter_context((folder / "demo.lock").open("w"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SetupError(f"Another demo is running in {folder}.") from None
    (folder / "demo.json").unlink(missing_ok=True)
    if is_a_demos:
        last = read_state(folder)
        state = replace(
            last,
            gateway_url=state.gateway_url,
            shop_port=state.shop_port,
            block_time=state.block_time,
            # A Lightning address has its port in it, and so has each of its invoices' links.
            ports={name: free_port(last.ports.get(name, 0)) for name in state.ports},
        )
    write_json(folder / STATE_FILE, state)
    return state


def _is_ready(client: httpx.Client, state: DemoState, awaited: Sequence[DevNetwork]) -> bool:
    try:
        client.get(state.shop_url).raise_for_status()
        headers = {"Authorization": f"Bearer {state.api_key}"}
        reply = client.get(f"{state.gateway_url}/api/v1/network", headers=headers)
        networks = reply.raise_for_status().json()["items"]
    except httpx.HTTPError:
        return False
    return all(
        network["offered"] and all(asset["usd_rate"] for asset in network["assets"])
        for network in networks
        if any(chain.name == network["id"] for chain in awaited)
    )


def _greet(folder: Path, state: DemoState) -> None:
    click.echo(
        f"""
Tillwatch is running on local dev chains. No real money is involved.

  Shop       {state.shop_url}    <- start here
  Dashboard  {state.gateway_url}/dashboard
  Login      {setup.EMAIL}  {state.password}
  Approver   {setup.APPROVER_EMAIL}, same password; two-step codes are in the details
  API key    {state.api_key}
  Details    {folder / "demo.json"}

Press Ctrl-C to stop."""
    )
