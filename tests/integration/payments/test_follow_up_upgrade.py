"""What becomes of the follow-ups, refunds and processes that the first release stored."""

import msgspec
import psycopg
from alembic import command

from gateway.core import clock
from gateway.infra.db.migrate import alembic_config, engine_for, upgrade_schema
from gateway.payments.follow_ups.refunds import lock_refundable
from gateway.payments.follow_ups.service import FollowUpObject, bring_up_to_date
from gateway.processes.diagrams.library import FOLDER
from gateway.processes.diagrams.reading import read_model
from gateway.processes.files.model_cache import fingerprint_of
from gateway.processes.instances import outdated_tasks
from tests.support.gateway import empty_database, in_database

# Each order is for 100. "refunded" was paid 130, and got 30 back from the payment's page.
OLD_MONEY = """
    INSERT INTO store (id, name, livemode, currency, tolerance_percent, address_secret, created_at)
    VALUES ('s', 'Shop', false, 'USD', 1, 'secret', now());

    INSERT INTO payment (
        id, store_id, livemode, amount, currency, decimals, tolerance, created_at, expires_at,
        version, status, closed_reason, closed_at, paid_floor, shipping, sequence, event_at,
        quoted_networks
    )
    SELECT id, 's', false, 100, 'USD', 2, 1, now(), now(), 1, status, reason, now(), floor, 'go', 1,
           now(), '{}'
    FROM (VALUES ('refunded', 'OVER_FILLED', NULL, 99), ('thrice', 'CANCELLED', 'expired', NULL))
        AS old (id, status, reason, floor);

    INSERT INTO deposit (
        payment_id, id, network, asset, amount, block_hash, required_confirmations, first_seen_at,
        time, status, late, rate, usd_rate, rate_is_final, noted
    )
    SELECT payment_id, id, 'net', 'USDC', amount, 'b', 3, now(), now(), 'confirmed', late, 1, 1,
           true, true
    FROM (VALUES
        ('refunded', 'a', 130, false), ('thrice', 'b', 40, false), ('thrice', 'c', 1, true),
        ('thrice', 'd', 2, true), ('thrice', 'e', 4, true)
    ) AS old (payment_id, id, amount, late);

    INSERT INTO follow_up (
        id, store_id, livemode, reference_id, reason, amount, currency, deposit_id, status,
        created_at, resolved_at, resolved_by, note
    )
    SELECT id, 's', false, payment_id, reason, amount, 'USD', deposit_id, status, now(),
           CASE WHEN who IS NOT NULL THEN now() END, who, who
    FROM (VALUES
        ('fup_a', 'refunded', 'excess', 30.00, NULL, 'open', NULL),
        ('fup_b', 'thrice', 'short', 40.00, NULL, 'closed', 'owner'),
        ('fup_c', 'thrice', 'late', 1.00, 'c', 'closed', 'owner'),
        ('fup_d', 'thrice', 'late', 2.00, 'd', 'open', NULL),
        ('fup_e', 'thrice', 'late', 4.00, 'e', 'open', NULL)
    ) AS old (id, payment_id, reason, amount, deposit_id, status, who);

    INSERT INTO refund_hold VALUES
        ('rfd_1', 'refunded', 'net', 'USDC', 30, NULL, true),
        ('rfd_2', 'thrice', 'net', 'USDC', 4, 'fup_e', false);
"""
OLD_PROCESS = """
    WITH defined AS (
        INSERT INTO process_definition (
            id, store_id, name, status, draft, fingerprint, latest_version, created_at, updated_at
        ) VALUES ('def', 's', 'Late', 'published', %(xml)s, 'old', 1, now(), now())
    )
    INSERT INTO process_version VALUES ('def', 1, %(xml)s, 'old', %(model)s, 'id', 'owner', now())
"""


def model_of(xml):
    return msgspec.json.encode(read_model(xml)[0]).decode()


def test_open_follow_ups_are_merged_and_the_old_template_is_mended(cluster):
    template = (FOLDER / "late_or_short_payment.bpmn").read_text()
    old = template.replace("if follow_up.can_accept then follow_up.missing_amount else ", "")
    old = old.replace(" {{ follow_up.missing_amount }} {{ follow_up.currency }} is missing.", "")
    url, config = empty_database(cluster), alembic_config()
    with engine_for(url).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
        connection.exec_driver_sql(OLD_MONEY)
        connection.exec_driver_sql(OLD_PROCESS, {"xml": old, "model": model_of(old)})
    upgrade_schema(url)

    with psycopg.connect(url) as connection:
        ((body,),) = connection.execute("SELECT body FROM event")
        marked = sorted(each for (each,) in connection.execute("SELECT * FROM chain_change"))
        latest = """
            SELECT number, xml, model, version.fingerprint, draft
            FROM process_version AS version JOIN process_definition ON latest_version = number
        """
        assert connection.execute(latest).fetchall() == [
            (2, template, model_of(template), fingerprint_of(template), template)
        ]
    # That event is what withdraws a task about the merged one.
    event = msgspec.json.decode(body)
    assert outdated_tasks.decided_by(event) == ["fup_e"]
    assert msgspec.convert(event["follow_up"], FollowUpObject).note == "Merged into fup_d."
    assert marked == ["refunded", "thrice"]

    async def review(unit):
        found = []
        for payment_id in marked:
            money = await lock_refundable(unit, "s", payment_id)
            await bring_up_to_date(unit, money.payment, clock.now())
            found += (await lock_refundable(unit, "s", payment_id)).follow_ups
        return [(each.id, each.status, each.amount, each.outstanding_amount) for each in found]

    assert in_database(url, review) == [
        ("fup_a", "refunded", 30, 0),
        ("fup_b", "closed", 40, 0),
        ("fup_c", "closed", 1, 0),
        ("fup_d", "open", 6, 2),
        ("fup_e", "closed", 4, 0),
    ]
