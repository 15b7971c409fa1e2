"""The processes that come with the gateway, to start from."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gateway.core.errors import Invalid
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import catalog
from gateway.processes.diagrams.definitions import DefinitionObject, create_definition

FOLDER = Path(__file__).parent / "templates"


@dataclass(frozen=True)
class Template:
    title: str
    summary: str
    # The key of the decision table that it uses.
    table: str | None = None


TEMPLATES = {
    "payout_approval": Template(
        "Payout approval",
        "A payout or refund above the threshold is screened, and goes to a second person.",
    ),
    "late_or_short_payment": Template(
        "Late or short payment",
        "A table says who decides. They accept the money as paid, refund it or leave it.",
        "late_or_short",
    ),
    "suspicious_deposit": Template(
        "Suspicious deposit",
        "Screening holds a payment. A small one is cleared, and a person looks at a risky one.",
        "screening_risk",
    ),
    "merchant_onboarding": Template(
        "Onboarding a merchant",
        "They hand in details and documents by a link. You check them, and they get an answer.",
    ),
    "limit_documents": Template(
        "Documents before a higher limit",
        "Documents are handed in and checked, and then an owner decides on the payout limit.",
    ),
    "monthly_invoice": Template(
        "Monthly invoice",
        "Each of your customers is mailed a payment on the 1st, and up to three reminders.",
    ),
}
BLANK = "blank"


async def create_from(
    unit: Unit, store_id: str, key: str, who: str, now: datetime
) -> DefinitionObject:
    """Makes a draft, and publishes its decision table if the store has none of that name."""
    if key != BLANK and key not in TEMPLATES:
        raise Invalid("template", f"must be one of: {', '.join([BLANK, *TEMPLATES])}")
    if table := key in TEMPLATES and TEMPLATES[key].table:
        await catalog.install(
            unit, store_id, table, (FOLDER / f"{table}.dmn").read_bytes(), who, now
        )
    return await create_definition(unit, store_id, (FOLDER / f"{key}.bpmn").read_bytes(), now)
