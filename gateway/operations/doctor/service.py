"""What shops and payers meet: the public URL, the workers, the webhooks and mail."""

from urllib.parse import urlsplit

from gateway.infra.installation.health import (
    PULSE_SECONDS,
    READINESS,
    installation_tag,
    worker_silence,
)
from gateway.infra.net.mail import MailFailed, send_mail
from gateway.infra.net.outbound import HttpClient, NoReply
from gateway.operations.doctor.findings import Finding, Findings, Patient
from gateway.operations.monitoring.backlog import (
    disabled_endpoints,
    failing_endpoints,
    open_follow_ups,
    queues,
)
from gateway.webhooks.overdue import overdue_deliveries

SLOW_WORK_SECONDS = 300
SILENT_WORKER_SECONDS = 3 * PULSE_SECONDS


async def check_urls(patient: Patient) -> Findings:
    settings = patient.settings
    async with patient.database.unit() as unit:
        tag = await installation_tag(unit)
    yield await _visit("public URL", "public_url", settings.public_url, tag)
    if settings.dashboard:
        yield await _visit("dashboard", "dashboard.url", settings.dashboard_url, tag)
    if patient.is_live and urlsplit(settings.public_url).scheme != "https":
        text = "It is not https, so anyone on the way can change the address that a payer sees."
        yield Finding("fault", "public URL", text, "Put a TLS proxy in front, and set public_url.")


async def _visit(topic: str, setting: str, url: str, tag: str) -> Finding:
    try:
        async with HttpClient() as client:
            reply = await client.request(url + READINESS, None, {}, seconds=10, max_bytes=1000)
    except NoReply as error:
        remedy = f"Start the gateway and its proxy, and check {setting}, DNS and the certificate."
        return Finding("fault", topic, f"{url}: {error}.", remedy)
    if reply.status == 200 and tag.encode() in reply.body:
        return Finding("ok", topic, f"{url} leads to this gateway.")
    if tag.encode() in reply.body:
        text = f"{url} leads to this gateway, which says that it is not ready."
        return Finding("fault", topic, text, "Mend the fault of the database, disk or worker.")
    what = "leads to something else" if reply.status == 200 else f"answers HTTP {reply.status}"
    remedy = f"Have the proxy pass {setting} on to a running web process, without that URL's path."
    return Finding("fault", topic, f"{url} {what}.", remedy)


async def check_work(patient: Patient) -> Findings:
    async with patient.database.unit() as unit:
        waiting, failing = await queues(unit), await failing_endpoints(unit)
        disabled, silence = await disabled_endpoints(unit), await worker_silence(unit)
        overdue = await overdue_deliveries(unit, patient.settings.webhooks)
        follow_ups = await open_follow_ups(unit)
    if silence > SILENT_WORKER_SECONDS:
        text = "None is running, so no payment is filled and no webhook or mail is sent."
        yield Finding("fault", "worker", text, "Start tillwatch serve or tillwatch worker.")
    slow = [queue for queue in waiting if queue.oldest_due_seconds > SLOW_WORK_SECONDS]
    for queue in slow:
        minutes = queue.oldest_due_seconds / 60
        text = f"{queue.kind}: {queue.due} waiting, the oldest for {minutes:.0f} minutes."
        yield Finding("fault", "backlog", text, "Start tillwatch worker, or another one.")
    if not slow:
        yield Finding("ok", "backlog", "Nothing is overdue.")
    if failing:
        remedy = "The dashboard's Webhooks page has their last answers."
        yield Finding("warning", "webhooks", f"Endpoints that are failing: {failing}.", remedy)
    if count := sum(each.count for each in overdue):
        remedy = "The dashboard's Alerts page links to them, with the shop's answers."
        yield Finding("warning", "webhooks", f"Deliveries that are overdue: {count}.", remedy)
    if count := sum(each.count for each in follow_ups):
        text = f"Money that waits for a decision: {count} open."
        yield Finding("warning", "follow-ups", text, "See the dashboard's Follow-ups page.")
    if disabled:
        text = f"Endpoints that are turned off for answering 410: {disabled}."
        remedy = "On the dashboard's Webhooks page, turn them on or delete them."
        yield Finding("warning", "webhooks", text, remedy)


async def check_mail(patient: Patient) -> Findings:
    if smtp := patient.settings.smtp:
        try:
            await send_mail(smtp, None)
        except MailFailed as error:
            yield Finding("fault", "mail", f"{error}", "Check [smtp] in the config.")
        else:
            yield Finding("ok", "mail", f"{smtp.host} accepts the connection and any login.")
    elif patient.is_live:
        text = "Alerts are not mailed, so it may be long before anyone sees a reversed payment."
        yield Finding("warning", "mail", text, "Add [smtp] to the config.")
