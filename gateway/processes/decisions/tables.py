from sqlalchemy import (
    JSON,
    CheckConstraint,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from gateway.infra.db.schema import Id, Moment, metadata, one_of, optional, required

decision = Table(
    "decision",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id, ForeignKey("store.id")),
    required("key", Text),
    required("name", Text),
    required("draft", Text),
    required("draft_fingerprint", Text),
    required("revision", Integer),
    optional("live_version", Integer),
    required("created_at", Moment),
    required("updated_at", Moment),
    UniqueConstraint("store_id", "key"),
    Index("decision_of_store", "store_id", "id"),
)

decision_version = Table(
    "decision_version",
    metadata,
    required("decision_id", Id, ForeignKey("decision.id"), primary_key=True),
    required("number", Integer, primary_key=True),
    required("xml", Text),
    required("fingerprint", Text),
    required("published_by", Text),
    required("published_at", Moment),
)

experiment = Table(
    "experiment",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id),
    required("decision_id", Id),
    required("version_a", Integer),
    required("version_b", Integer),
    required("percent_b", Integer),
    required("started_by", Text),
    required("started_at", Moment),
    optional("adopted", Text),
    optional("adopted_by", Text),
    optional("adopted_at", Moment),
    *(
        ForeignKeyConstraint(
            [variant, "decision_id"], [decision_version.c.number, decision_version.c.decision_id]
        )
        for variant in ("version_a", "version_b")
    ),
    one_of("adopted", "A", "B"),
    CheckConstraint("percent_b BETWEEN 1 AND 99", name="both_run"),
    Index(
        "experiment_running", "decision_id", unique=True, postgresql_where=text("adopted IS NULL")
    ),
    Index("experiment_of_store", "store_id", "id"),
)

evaluation = Table(
    "evaluation",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id),
    required("decision_id", Id),
    required("decision_version", Integer),
    optional("experiment_id", Id),
    optional("variant", Text),
    optional("subject", Text),
    optional("instance_id", Id),
    optional("idempotency_key", Text),
    # As feel.dumps writes them.
    required("inputs", Text),
    required("result", Text),
    required("hits", JSON),
    optional("error", Text),
    # The result as an experiment counts it, and null if it failed.
    optional("summary", Text),
    optional("outcome", Text),
    required("created_at", Moment),
    Index("evaluation_of_store", "store_id", "id"),
    Index("evaluation_of_decision", "decision_id", "id"),
    Index(
        "evaluation_of_instance",
        "instance_id",
        "id",
        postgresql_where=text("instance_id IS NOT NULL"),
    ),
    Index(
        "evaluation_once",
        "store_id",
        "idempotency_key",
        unique=True,
        postgresql_where=text("idempotency_key IS NOT NULL"),
    ),
    Index(
        "evaluation_in_experiment",
        "experiment_id",
        "variant",
        "summary",
        "outcome",
        postgresql_where=text("experiment_id IS NOT NULL"),
    ),
)
