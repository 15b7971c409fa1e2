from sqlalchemy import BigInteger, Boolean, CheckConstraint, ForeignKey, Table, Text

from gateway.infra.db.schema import Id, Moment, metadata, optional, required

backup = Table("backup", metadata, required("taken_at", Moment, primary_key=True))

key_rotation = Table(
    "key_rotation",
    metadata,
    required("name", Text, primary_key=True),
    required("fingerprint", Text, primary_key=True),
    required("begun_at", Moment),
    optional("finished_at", Moment),
)

address_skip = Table(
    "address_skip",
    metadata,
    required("counter_id", Id, ForeignKey("address_counter.id"), primary_key=True),
    required("first_index", BigInteger),
    required("end_index", BigInteger, primary_key=True),
    required("made_at", Moment),
)

price_history = Table(
    "price_history",
    metadata,
    required("single", Boolean, primary_key=True, server_default="true"),
    required("thinned_until", Moment),
    CheckConstraint("single", name="one_row"),
)
