from sqlalchemy import Table, Text

from gateway.infra.db.schema import Id, Moment, metadata, optional, required

# Why a wallet's money on a network was left unswept at the last look.
sweep_delay = Table(
    "sweep_delay",
    metadata,
    required("wallet_id", Id, primary_key=True),
    required("network", Id, primary_key=True),
    required("code", Text),
    required("detail", Text),
    # Until then no node is asked again, unless money comes or the circumstances change.
    optional("paused_since", Moment),
    optional("paused_until", Moment),
    optional("circumstances", Text),
)
