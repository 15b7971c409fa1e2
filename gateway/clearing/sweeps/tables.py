from sqlalchemy import Table, Text

from gateway.infra.schema import Id, metadata, required

# Why a wallet's money on a network was left unswept at the last look.
sweep_delay = Table(
    "sweep_delay",
    metadata,
    required("wallet_id", Id, primary_key=True),
    required("network", Id, primary_key=True),
    required("code", Text),
    required("detail", Text),
)
