"""What the commands import at first use, for `forked` to import once."""

import gc
from importlib import import_module
from pkgutil import iter_modules

import gateway.cli
import tests.support.vouchers  # noqa: F401
from gateway.networks.evm import calls

OTHERS = (
    "gateway.networks.bitcoin.wallet_text",
    "gateway.networks.evm.recovering",
    "gateway.networks.evm.treasury",
    "gateway.operations.monitoring",
    "gateway.processes.engine",
    "gateway.web.dashboard.routes",
    "lark",
    "watchers.bitcoin.sources",
    "watchers.evm.source",
    "watchers.main",
)

for name in (*(each.name for each in iter_modules(gateway.cli.__path__, "gateway.cli.")), *OTHERS):
    import_module(name)
calls.load_libraries()
# Otherwise each copy's first collection walks, and so copies, all of it.
gc.freeze()
