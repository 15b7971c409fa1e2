"""A person at the dashboard, over plain HTTP."""

import html
import re
import secrets
from collections import Counter, deque
from functools import cache

import httpx
from argon2 import PasswordHasher

from gateway.core import clock
from gateway.stores.accounts import create_account
from gateway.stores.team import add_member

PASSWORD = "correct horse battery"


@cache
def password_hash():
    """At the least cost that Argon2 allows, as the tests sign in hundreds of times."""
    return PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(PASSWORD)


class Person:
    def __init__(self, gateway, store_id=None, email=None):
        self.email = email
        self.store_id = store_id
        self.csrf = ""
        # Each is a client of its own to the throttle. It is only a header, sent to our own server.
        address = f"198.51.{secrets.randbelow(256)}.{secrets.randbelow(256)}"
        self.http = httpx.Client(
            base_url=f"{gateway.url}/dashboard",
            headers={"X-Forwarded-For": address},
            trust_env=False,
            verify=False,
            timeout=60,
        )

    def sign_in(self, password=PASSWORD, **fields):
        reply = self.post("/sign-in", email=self.email, password=password, **fields)
        self.read_token()
        return reply

    def read_token(self):
        found = re.search(r'name="csrf" value="(\w+)"', self.http.get("/code").text)
        self.csrf = found[1] if found else ""

    def path(self, path):
        """One that begins with ~ is in the person's store."""
        return path.replace("~", f"/{self.store_id}", 1)

    def get(self, path, **params):
        return self.http.get(self.path(path), params=params)

    def send(self, path, files=None, **fields):
        """The bare request, under a new one-time key unless `once` names one."""
        data = {"csrf": self.csrf, "once": secrets.token_hex(16), **fields}
        return self.http.post(self.path(path), data=data, files=files)

    def follow(self, reply):
        return self.http.get(reply.url.join(reply.headers["location"]))

    def post(self, path, files=None, **fields):
        """Goes on to the page of a refusal, a confirmation or a secret."""
        return self._answer(self.send(path, files, **fields))

    def confirm(self, page, **proofs):
        """Presses the button of a confirmation page."""
        form = page.text[page.text.index("<main") :]
        action = html.unescape(re.search(r'<form method="post" action="([^"]+)"', form)[1])
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))
        return self._answer(self.http.post(page.url.join(action), data=hidden | proofs))

    def _answer(self, reply):
        return self.follow(reply) if "answer=" in reply.headers.get("location", "") else reply

    def read(self, path, **params):
        reply = self.get(path, **params)
        assert reply.status_code == 200, reply.text
        return text_of(reply)

    def follow_every_link(self, per_kind):
        """The status of each page. Links of a kind differ only in their ids and values."""
        statuses, seen, links = {}, Counter(), deque([f"/dashboard/{self.store_id}"])
        while links:
            url = self.http.base_url.join(links.popleft()).copy_with(fragment=None)
            kind = re.sub(r"_[0-9a-f]{12,}", "", url.path), frozenset(url.params)
            if url not in statuses and seen[kind] < per_kind:
                seen[kind] += 1
                reply = self.http.get(url, follow_redirects=True)
                statuses[url] = reply.status_code
                links += map(html.unescape, re.findall(r'href="(/dashboard/[^"]*)"', reply.text))
        return statuses

    def agree(self, path, **fields):
        """Sends a form, and agrees if it asks."""
        reply = self.post(path, **fields)
        if asks_to_confirm(reply):
            proofs = {name: fields[name] for name in ("password", "code") if name in fields}
            return self.confirm(reply, **proofs)
        return reply

    def submit(self, path, **fields):
        reply = self.agree(path, **fields)
        assert reply.status_code in (200, 303), text_of(reply)
        return reply


def text_of(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def asks_to_confirm(reply):
    return 'name="confirmed"' in reply.text


def facts_in(reply):
    """What a confirmation page shows, by label."""
    pairs = re.findall(r"<dt>(.*?)</dt><dd[^>]*>(.*?)</dd>", reply.text, re.DOTALL)
    return {html.unescape(label): html.unescape(fact) for label, fact in pairs}


def secret_in(reply):
    return html.unescape(re.search(r'<pre id="secret">(.*?)</pre>', reply.text, re.DOTALL)[1])


def add_person(gateway, shop, role="owner", signed_in=True):
    email = f"{role}-{secrets.token_hex(4)}@example.com"

    async def create(unit):
        account_id = await create_account(unit, email, password_hash(), clock.now())
        await add_member(unit, shop.store_id, account_id, role)

    gateway.run(create)
    person = Person(gateway, shop.store_id, email)
    if signed_in:
        assert person.sign_in().status_code == 303
    return person
