from sqlalchemy import ARRAY, CheckConstraint, Numeric, Table, Text

from gateway.infra.db.schema import Id, Moment, metadata, required

rate = Table(
    "rate",
    metadata,
    required("symbol", Id, primary_key=True),
    required("since", Moment, primary_key=True),
    required("checked_at", Moment),
    required("usd", Numeric),
    required("sources", ARRAY(Text)),
    CheckConstraint("usd > 0", name="positive"),
)
