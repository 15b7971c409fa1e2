from sqlalchemy import JSON, Boolean, CheckConstraint, Index, Integer, Table, Text, text

from gateway.infra.db.schema import Id, Moment, metadata, one_of, optional, required

flow = Table(
    "flow",
    metadata,
    required("id", Id, primary_key=True),
    required("kind", Id),
    required("lane", Id),
    required("store_id", Id),
    required("livemode", Boolean),
    optional("payment_id", Id),
    required("data", JSON),
    optional("policy", JSON),
    required("state", Text),
    required("version", Integer),
    required("commitment", Text),
    required("retries", Integer),
    optional("failure_code", Text),
    optional("note", Text),
    optional("alive_at", Moment),
    required("created_at", Moment),
    required("changed_at", Moment),
    one_of("commitment", "none", "signed", "moved"),
    CheckConstraint("(state = 'FAILED') = (failure_code IS NOT NULL)", name="failed_has_code"),
    CheckConstraint(
        "state <> 'FAILED' OR commitment = 'none' "
        "OR (commitment = 'signed' AND starts_with(failure_code, 'chain_'))",
        name="only_the_chain_fails_what_is_signed",
    ),
    Index("flow_of_payment", "payment_id", postgresql_where=text("payment_id IS NOT NULL")),
)

flow_event = Table(
    "flow_event",
    metadata,
    required("flow_id", Id, primary_key=True),
    required("sequence", Integer, primary_key=True),
    required("state", Text),
    optional("note", Text),
    required("created_at", Moment),
)

failure = Table(
    "failure",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id),
    required("flow_id", Id),
    required("kind", Text),
    optional("payment_id", Id),
    required("step", Text),
    required("error", Text),
    required("message", Text),
    required("attempts", Integer),
    required("context", JSON),
    required("status", Text),
    required("created_at", Moment),
    optional("resolved_at", Moment),
    optional("resolved_by", Text),
    optional("note", Text),
    one_of("status", "open", "retrying", "recovered", "closed"),
    CheckConstraint(
        "status <> 'closed' OR num_nulls(resolved_at, resolved_by, note) = 0", name="who_and_why"
    ),
    Index("failure_of_flow", "flow_id", "id"),
    Index("failure_by_status", "store_id", "status", "id"),
    Index(
        "failure_one_unresolved",
        "flow_id",
        unique=True,
        postgresql_where=text("status IN ('open', 'retrying')"),
    ),
)
