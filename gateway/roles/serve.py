"""The `serve` command."""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path

from gateway.infra.db.cluster import database_url
from gateway.networks.network import Network
from gateway.roles.config_follower import ConfigFollower
from gateway.roles.configuration import configure, hand_down
from gateway.roles.forking import Fork
from gateway.roles.signing_key_custody import key_descriptors, leave_environments_key, put_key_aside
from gateway.roles.supervisor import Supervisor, require_free_port, tillwatch_command, with_config

# Longer than the roles take, so that the worker knows a network before its first deposit.
NEW_WATCHER_SECONDS = 3
_CAN_FORK = sys.platform == "linux"


def run_serve(config: Path | None) -> None:
    settings, catalog = configure(config, "serve", with_signing_key=False)
    if settings.signing_key and not key_descriptors():
        put_key_aside(config)
    leave_environments_key()
    require_free_port(settings.web.host, settings.web.port)
    if settings.dashboard:
        require_free_port(settings.dashboard.host, settings.dashboard.port)
    if settings.monitoring.port:
        require_free_port(settings.monitoring.host, settings.monitoring.port)
    grace_seconds = settings.web.drain_seconds + settings.finish_seconds
    # The database is entered inside the supervisor's block, and left after it.
    with ExitStack() as database, Supervisor(grace_seconds) as supervisor:
        database.enter_context(database_url(settings, guarded=False))
        # In a child, so that this long-lived process does not carry Alembic.
        if status := subprocess.call(tillwatch_command(config, "migrate")):
            sys.exit(status)
        hand_down(config, settings)
        start_roles(supervisor, config, catalog)
        if config is None:
            supervisor.keep_running()
        follower = ConfigFollower(config, settings, catalog, NEW_WATCHER_SECONDS)

        def watch(network: Network) -> None:
            hand_down(config, follower.settings)
            _start(supervisor, config, ["watch", network.name])

        catalog.on_added(watch)
        supervisor.keep_running(follower.look)


def start_roles(supervisor: Supervisor, config: Path | None, networks: Iterable[str]) -> None:
    """The caller must have one thread, for as long as it supervises them."""
    for role in _roles(networks):
        _start(supervisor, config, role)


def load_what_roles_share() -> None:
    if _CAN_FORK:
        # Nearly all that it loads is needed by another role too.
        import_module("gateway.roles.worker")
        import_module("gateway.infra.net.outbound").tls_context()


def _start(supervisor: Supervisor, config: Path | None, role: list[str]) -> None:
    name, inherited = " ".join(role), _inherited_by(role)
    if _CAN_FORK:
        load_what_roles_share()
        supervisor.start_with(name, partial(Fork, with_config(config, *role), inherited))
    else:
        supervisor.start(name, tillwatch_command(config, *role), inherited)


def _inherited_by(role: list[str]) -> list[int]:
    return key_descriptors() if role == ["worker"] else []


def _roles(networks: Iterable[str]) -> list[list[str]]:
    return [["worker"], *(["watch", name] for name in networks), ["web"]]
