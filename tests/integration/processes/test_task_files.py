"""Files on tasks, and the links by which outsiders hand them in."""

import base64
import os

import httpx
import pytest

from gateway.core import clock
from gateway.core.errors import Conflict
from gateway.processes.documents.kinds import read_upload
from gateway.processes.documents.storage import Shelf
from tests.support.dashboard import PASSWORD, add_person, facts_in, secret_in, text_of
from tests.support.diagrams.bpmn import diagram, element, form, human
from tests.support.diagrams.processes import hand_in, process_shop, publish
from tests.support.gateway import in_database
from tests.support.shop import Shop
from tests.support.waiting import eventually

PDF = b"%PDF-1.7\n\0"
PROOF = {"name": "proof", "label": "Proof", "type": "file", "required": "true"}
SALES = {"name": "sales", "label": "Sales", "type": "number", "required": "true"}


@pytest.fixture(scope="module")
def shop(shared_gateway):
    return process_shop(shared_gateway)


@pytest.fixture(scope="module")
def owner(shared_gateway, shop):
    return add_person(shared_gateway, shop)


@pytest.fixture(scope="module")
def for_team(shop):
    task = human("a", form(PROOF), result="r", instructions="Internal", decisions="yes, no")
    return publish(shop, diagram("start -> a -> end", task))


@pytest.fixture(scope="module")
def for_outsider(shop):
    task = human("a", form(PROOF, SALES), result="r", instructions="Internal", request="<b>Send")
    return publish(shop, diagram("start -> a -> end", task))


def encoded(content=PDF, **fields):
    return {"name": "a.pdf", "content": base64.b64encode(content).decode(), **fields}


def read(url):
    return text_of(httpx.get(url, trust_env=False, verify=False))


def test_a_file_is_stored_once_and_only_the_team_gets_it_as_a_download(
    gateway, shop, owner, for_team
):
    instance, content = for_team.start(), PDF + os.urandom(2_500_000)
    task = instance.at("a")
    assert task.refusal("complete", decision="yes")["detail"] == "proof: needs a file"
    assert task.refusal("attach", **encoded(field="other"))["detail"].startswith("field: ")
    assert task.refusal("attach", **encoded(b"<html>"))["code"] == "file_type"
    assert task.refusal("attach", name="a", content="!")["detail"].startswith("content: ")
    file = task.post("attach", **encoded(content, field="proof", name="Päss.html"))
    owner.submit(f"~/tasks/{task.id}/attach", files={"file": ("b.pdf", content)}, field="proof")
    assert shop.items("/file", within=instance.id) == [file]

    path = f"/file/{file['id']}"
    for reply in shop.http.get(path), owner.get(f"~/files/{file['id']}"):
        assert reply.content == content
        assert reply.headers["content-type"] == "application/octet-stream"
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert reply.headers["content-disposition"] == (
            "attachment; filename=\"P_ss.html.pdf\"; filename*=UTF-8''P%C3%A4ss.html.pdf"
        )
    key = secret_in(owner.submit("~/settings/keys", name="r", scope="read", password=PASSWORD))
    assert Shop(gateway.url, key).http.get(path).status_code == 403

    asked = owner.post(f"~/tasks/{task.id}/complete", decision="yes")
    assert facts_in(asked)["Your answer: Proof"] == "Päss.html.pdf"
    owner.confirm(asked)
    (kept,) = instance.wait_for()["variables"]["r"]["proof"]
    assert (kept["id"], kept["size"]) == (file["id"], str(len(content)))
    for page in f"~/tasks/{task.id}", f"~/instances/{instance.id}", "~/files":
        assert "Päss.html.pdf" in owner.read(page)

    assert task.refusal("attach", **encoded())["code"] == "task_ended"
    assert shop.http.delete(path).status_code == 409
    owner.submit(f"~/files/{file['id']}/delete")
    assert shop.http.get(path).status_code == 404


def test_a_task_and_a_store_take_only_so_much(gateway, shop, for_team):
    task = for_team.start().at("a")

    async def fill(unit, size, store_limit_mb):
        shelf = Shelf(shop.store_id, task.id, "A test", None, store_limit_mb)
        with pytest.raises(Conflict) as refusal:
            for count in range(30):
                upload = read_upload("a", str(count).encode().ljust(size))
                await shelf.put(unit, None, upload, clock.now())
        await unit.discard()
        return count, refusal.value.code

    url = gateway.database_url
    assert in_database(url, lambda unit: fill(unit, 10, 1000)) == (20, "task_full")
    assert in_database(url, lambda unit: fill(unit, 400_000, 1)) == (2, "files_full")


def test_an_outsider_completes_the_task_that_was_drawn_for_them(shop, for_outsider):
    instance = for_outsider.start()
    task = instance.at("a")
    ours = task.post("attach", **encoded(name="private.pdf"))
    replaced, url = task.post("share")["url"], task.post("share")["url"]
    assert "does not exist" in read(replaced)
    assert "<b>Send" in read(url)
    assert "Internal" not in read(url) and "private" not in read(url)

    files = [("answer:proof", ("a.pdf", PDF)), ("answer:proof", ("b.pdf", b"MZ\0"))]
    refused = hand_in(url, files, **{"answer:sales": "12,5"})
    assert refused.status_code == 400 and 'value="12,5"' in refused.text
    assert "a.pdf Remove That file was not taken" in text_of(refused)
    assert "with a dot" in text_of(hand_in(url, **{"answer:sales": "12,5"}))
    for file in shop.items("/file", within=task.id):
        hand_in(url, remove=file["id"])
    assert shop.items("/file", within=task.id) == [ours]
    assert "Choose a file" in text_of(hand_in(url, **{"answer:sales": "12.5"}))

    instance.post("suspend")
    assert "just now" in text_of(hand_in(url, files[:1], **{"answer:sales": "1"}))
    instance.post("resume")
    for sales in "12.5", "99":
        assert "Thank you" in text_of(hand_in(url, files[:1], **{"answer:sales": sales}))
    result = instance.wait_for()["variables"]["r"]
    assert (result["sales"], result["by"], len(result["proof"])) == ("12.5", "An outsider", 1)


def test_any_other_link_only_adds_files_and_ends_in_every_way(gateway, shop, owner, for_team):
    task, files = for_team.start().at("a"), [("answer:proof", ("a.pdf", PDF))]
    assert task.refusal("share")["detail"].startswith("message: ")
    url = task.post("share", message="Your passport")["url"]
    assert "Thank you" in text_of(hand_in(url, files, decision="yes"))
    assert task.read()["status"] == "open"
    assert [each["field"] for each in shop.items("/file", within=task.id)] == ["proof"]

    url, (first,) = task.post("share", message="Yours")["url"], shop.items("/file", within=task.id)
    assert "a.pdf" not in text_of(hand_in(url, remove=first["id"]))
    assert "Choose a file" in text_of(hand_in(url))
    assert shop.items("/file", within=task.id) == [first]

    maker = add_person(gateway, shop, "operator")
    for end in [
        lambda: owner.submit(f"~/tasks/{task.id}/unshare"),
        lambda: gateway.sql(
            "UPDATE process_link SET expires_at = now() WHERE task_id = %s", task.id
        ),
        lambda: task.post("escalate"),
    ]:
        url = secret_in(maker.submit(f"~/tasks/{task.id}/share", message="And the back"))
        assert "And the back" in read(url)
        assert "Its link works until" in owner.read(f"~/tasks/{task.id}")
        end()
        assert "no longer active" in text_of(hand_in(url, [("answer:proof", ("b", b"b"))]))
    assert len(shop.items("/file", within=task.id)) == 1

    url = secret_in(owner.submit(f"~/tasks/{task.id}/share", message="More"))
    gateway.sql("UPDATE allowance SET used = 60 WHERE key = %s", f"hand-ins {task.id}")
    assert hand_in(url, files).status_code == 429
    assert url.rpartition("/")[2] not in gateway.log

    gateway.sql("DELETE FROM process_task WHERE id = %s", task.id)
    assert gateway.sql("SELECT FROM process_file WHERE task_id = %s", task.id) == []


def test_a_caller_sees_the_files_of_the_instance_that_it_called(shop, owner, for_team):
    call = element("callActivity", "call", plain={"calledElement": for_team.id})
    caller = publish(shop, diagram("start -> call -> review -> end", call)).start()
    (called,) = eventually(lambda: [i for i in for_team.instances() if i.read()["parent_id"]])
    called.at("a").post("attach", **encoded(field="proof", name="called.pdf"))
    called.at("a").post("complete", decision="yes")
    assert "called.pdf" in owner.read(f"~/tasks/{caller.at('review').id}")


def test_only_those_who_may_do_a_task_or_did_one_download_the_files(gateway, shop, owner):
    clerk, other = (add_person(gateway, shop, "operator") for _ in range(2))
    ((key_id,),) = gateway.sql(
        "SELECT id FROM api_key WHERE store_id = %s AND scope = 'full'", shop.store_id
    )
    owner.submit("~/process-setup/teams", name="vetting", **{f"member:{key_id}": "on"})

    def readers(file):
        path, listed = f"/files/{file['id']}", f"~/tasks/{file['task_id']}"
        found = [each for each in (owner, clerk, other) if each.get(f"~{path}").status_code != 403]
        assert found == [each for each in (owner, clerk, other) if path in each.get(listed).text]
        return found

    vetting = publish(shop, diagram("start -> a -> end", human("a", team="vetting")))
    call = element("callActivity", "call", plain={"calledElement": vetting.id})
    caller = publish(shop, diagram("start -> call -> review -> end", call)).start()
    task = caller.child().at("a")
    file = task.post("attach", **encoded())
    assert readers(file) == [owner]
    task.post("complete")
    review = caller.at("review")
    assert readers(file) == [owner, clerk, other]
    clerk.submit(f"~/tasks/{review.id}/complete")
    assert readers(file) == [owner, clerk]
    assert shop.http.get(f"/file/{file['id']}").content == PDF

    # Any operator can add a task to a case, so having one there opens no other.
    case = f"/case/{shop.post('/case', title='A doubt')['id']}"
    closed, pooled = (
        shop.post(f"{case}/task", name="Look", team=team)["tasks"][-1]["id"]
        for team in ("vetting", "operators")
    )
    assert readers(shop.post(f"/task/{closed}/attach", **encoded())) == [owner]
    file = shop.post(f"/task/{pooled}/attach", **encoded())
    other.submit(f"~/tasks/{pooled}/take")
    assert readers(file) == [owner, other]
