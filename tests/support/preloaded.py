"""What the commands import at first use, for `forked` to import once."""

import gc
from importlib import import_module
from pkgutil import walk_packages

import gateway.cli
import gateway.roles
import tests.support.nodes.tills
import tests.support.nodes.vouchers  # noqa: F401
from gateway.infra.net.outbound import tls_context
from gateway.networks.evm import calls

OTHERS = (
    "gateway.networks.bitcoin.wallet_text",
    "gateway.networks.evm.recovering",
    "gateway.networks.evm.treasury",
    "gateway.operations.monitoring.listener",
    "gateway.processes.engine.interpreter",
    "gateway.web.dashboard.routes",
    "lark",
    "watchers.bitcoin.sources",
    "watchers.evm.source",
    "watchers.main",
)

for package in gateway.cli, gateway.roles:
    for module in walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)
for name in OTHERS:
    import_module(name)
calls.load_libraries()
tls_context()
# Otherwise each copy's first collection walks, and so copies, all of it.
gc.freeze()
