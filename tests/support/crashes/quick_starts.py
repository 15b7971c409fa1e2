"""For a process that forks workers by the hundred, each to live for a moment."""

from functools import partial
from importlib import import_module

from gateway.infra.db.database import Database
from gateway.infra.net.outbound import tls_context
from gateway.roles import runtime


def make_starts_quick():
    tls_context()
    import_module("tests.support.preloaded")
    # Each new connection reads the catalogue and plans its statements anew.
    runtime.Database = partial(Database, max_connections=3)
