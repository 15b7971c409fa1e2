"""The visual editors. Each saves by script, so that a refusal never costs what was drawn."""

from collections.abc import Awaitable, Callable, Sequence

import msgspec
from msgspec import Struct

from gateway.core.errors import Conflict, Invalid
from gateway.infra.db.unit import as_json
from gateway.processes.decisions import catalog
from gateway.processes.decisions.dmn import for_editor
from gateway.processes.diagrams import definitions, vocabulary
from gateway.processes.diagrams.dataflow import EVENT_VARIABLES
from gateway.processes.setup import teams
from gateway.web.common.downloads import Download
from gateway.web.dashboard.frame.visit import Pages, View, Visit, whole
from gateway.web.dashboard.processes import decisions
from gateway.web.dashboard.processes.definitions import actor_of

pages = Pages(needs_processes=True)

ICON_FONT = "font-src 'self'"
# dmn-js writes style attributes, the watermark's among them, and style elements for its cells.
INLINE_STYLES = "style-src-attr 'unsafe-inline'; style-src-elem 'self' 'unsafe-inline'"


class Saved(Struct):
    revision: int | None
    problems: Sequence[object] = ()
    warnings: Sequence[object] = ()
    fault: str | None = None
    # Where to go once it is published.
    published: str | None = None


@pages.get("/processes/{id}/edit", "owner")
async def process_editor(visit: Visit) -> View:
    unit, store_id = visit.unit, visit.store.id
    definition = await definitions.find_definition(unit, store_id, visit.id)
    xml = await definitions.xml_of(unit, store_id, definition.id)
    findings = await definitions.findings_of(unit, store_id, xml)
    view = View(
        "processes/process_editor.html",
        subject=definition,
        xml=xml,
        findings=as_json(Saved(definition.revision, findings.problems, findings.warnings)),
        vocabulary=as_json(
            {
                "namespace": vocabulary.NAMESPACE,
                "startEvent": vocabulary.START_EVENT,
                "humanTask": vocabulary.HUMAN_TASK,
                "formField": vocabulary.FORM_FIELD,
                "steps": vocabulary.STEP_KINDS,
                "result": vocabulary.RESULT,
                "retries": vocabulary.RETRIES,
                "multiInstance": vocabulary.MULTI_INSTANCE,
                "eventVariables": EVENT_VARIABLES,
                "message": vocabulary.MESSAGE,
                "callActivity": vocabulary.CALL_ACTIVITY,
                "processes": {
                    each.id: each.name
                    for each in await definitions.list_definitions(unit, store_id)
                },
                "team": await teams.team_names(unit, store_id),
                "decision": await catalog.published_keys(unit, store_id),
            }
        ),
    )
    return view.allowing(ICON_FONT)


@pages.upload_by_script("/processes/{id}/edit", "owner")
async def save_process(visit: Visit) -> Download:
    unit, store_id, now = visit.unit, visit.store.id, visit.now
    await definitions.find_definition(unit, store_id, visit.id)

    async def save(xml: bytes, revision: int | None) -> Saved:
        draft = await definitions.save_draft(unit, store_id, visit.id, xml, revision, now)
        findings = await definitions.findings_of(unit, store_id, xml)
        return Saved(draft.revision, findings.problems, findings.warnings)

    async def publish(revision: int | None) -> str:
        process = await definitions.publish(
            unit, store_id, visit.id, actor_of(visit), revision, now
        )
        visit.audit(f"Published version {process.version} of the process {process.name}")
        return f"/processes/{process.id}?done=published"

    return await _answer(visit, save, publish)


@pages.get("/decisions/{id}/edit", "owner")
async def decision_editor(visit: Visit) -> View:
    decision = await catalog.find_decision(visit.unit, visit.store.id, visit.id)
    xml = await catalog.xml_of(visit.unit, decision.id)
    findings = as_json(Saved(decision.revision, await catalog.problems_of(visit.unit, xml)))
    view = View(
        "decisions/editor.html",
        subject=decision,
        xml=xml,
        editable=for_editor(xml),
        findings=findings,
    )
    return view.allowing(ICON_FONT, INLINE_STYLES)


@pages.upload_by_script("/decisions/{id}/edit", "owner")
async def save_decision(visit: Visit) -> Download:
    unit, store_id, now = visit.unit, visit.store.id, visit.now
    await catalog.find_decision(unit, store_id, visit.id)

    async def save(xml: bytes, revision: int | None) -> Saved:
        draft = await catalog.save_draft(unit, store_id, visit.id, xml, revision, now)
        problems = await catalog.problems_of(unit, await catalog.xml_of(unit, draft.id))
        return Saved(draft.revision, problems)

    async def publish(revision: int | None) -> str:
        decision = await decisions.publish(visit, revision)
        return f"/decisions/{decision.id}?done=decision-published"

    return await _answer(visit, save, publish)


async def _answer(
    visit: Visit,
    save: Callable[[bytes, int | None], Awaitable[Saved]],
    publish: Callable[[int | None], Awaitable[str]],
) -> Download:
    saved = Saved(None)
    try:
        saved = await save(visit.upload or b"", whole(visit.query, "revision"))
        # The draft stays saved if publishing is refused.
        await visit.unit.commit()
        is_held_back = saved.problems or (saved.warnings and visit.query.get("publish") != "anyway")
        if "publish" in visit.query and not is_held_back:
            saved.published = f"{visit.home}/{visit.store.id}{await publish(saved.revision)}"
    except (Conflict, Invalid) as refusal:
        await visit.unit.discard()
        saved.fault = refusal.detail.replace("xml: ", "The file ", 1)
    return Download("saved.json", [msgspec.json.encode(saved)], "application/json")
