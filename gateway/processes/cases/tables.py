from sqlalchemy import CheckConstraint, ForeignKey, Index, Integer, Table, Text

from gateway.infra.db.schema import Id, Moment, metadata, one_of, optional, required

# Not "case", which SQL reserves.
case_file = Table(
    "case_file",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id, ForeignKey("store.id")),
    required("title", Text),
    required("status", Text),
    optional("resolution", Text),
    required("created_at", Moment),
    required("updated_at", Moment),
    one_of("status", "open", "resolved", "closed"),
    CheckConstraint("(status = 'open') = (resolution IS NULL)", name="resolved_with_a_reason"),
    Index("case_of_store", "store_id", "id"),
    Index("case_by_status", "store_id", "status", "id"),
)

case_payment = Table(
    "case_payment",
    metadata,
    required("case_id", Id, ForeignKey("case_file.id"), primary_key=True),
    required("reference_id", Id, ForeignKey("payment.id"), primary_key=True),
    Index("case_of_payment", "reference_id"),
)

case_milestone = Table(
    "case_milestone",
    metadata,
    required("case_id", Id, ForeignKey("case_file.id"), primary_key=True),
    required("name", Text, primary_key=True),
    required("created_at", Moment),
    optional("reached_at", Moment),
)

case_entry = Table(
    "case_entry",
    metadata,
    required("case_id", Id, ForeignKey("case_file.id"), primary_key=True),
    required("position", Integer, primary_key=True),
    required("kind", Text),
    required("text", Text),
    required("author", Text),
    required("created_at", Moment),
    one_of("kind", "note", "change"),
)
