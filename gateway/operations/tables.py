from sqlalchemy import Boolean, CheckConstraint, Table

from gateway.infra.schema import Moment, metadata, required

backup = Table("backup", metadata, required("taken_at", Moment, primary_key=True))

price_history = Table(
    "price_history",
    metadata,
    required("single", Boolean, primary_key=True, server_default="true"),
    required("thinned_until", Moment),
    CheckConstraint("single", name="one_row"),
)
