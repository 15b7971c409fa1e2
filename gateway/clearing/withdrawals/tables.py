from sqlalchemy import Boolean, ForeignKey, Index, Numeric, Table, Text, text

from gateway.infra.db.schema import Id, Moment, metadata, optional, required

withdrawal = Table(
    "withdrawal",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id),
    required("signer_id", Id, ForeignKey("signer.id")),
    required("network", Id),
    required("asset", Text),
    # Empty for all that the wallet holds by then.
    optional("units", Numeric(78, 0)),
    # Empty for the wallet's successor, which the worker derives.
    optional("recipient", Text),
    # What a retired wallet was seen to hold.
    optional("seen_units", Numeric(78, 0)),
    required("sending_id", Id),
    # Until it is signed or refused.
    required("is_open", Boolean),
    required("created_at", Moment),
    Index("withdrawal_of_store", "store_id", "id"),
    Index(
        "withdrawal_one_open",
        "signer_id",
        "network",
        "asset",
        unique=True,
        postgresql_where=text("is_open"),
    ),
)
