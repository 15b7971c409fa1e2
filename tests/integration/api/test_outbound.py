"""The address guard, with a stub resolver and this test's own loopback servers."""

import socket
from http.server import BaseHTTPRequestHandler

import pytest
import uvloop
from aiohttp.abc import AbstractResolver

from gateway.infra.net.address_policy import AddressPolicy
from gateway.infra.net.outbound import HttpClient, NoReply
from tests.support.outside.servers import Receiver


class LoopbackResolver(AbstractResolver):
    async def resolve(self, host, port=0, family=socket.AF_INET):
        found = {"host": "127.0.0.1", "port": port, "family": socket.AF_INET}
        return [{**found, "hostname": host, "proto": 0, "flags": 0}]

    async def close(self):
        pass


def post(url, *allowed):
    async def send():
        async with HttpClient(AddressPolicy(allowed, "allow"), LoopbackResolver()) as client:
            return await client.request(url, b"{}", {}, seconds=30, max_bytes=10)

    return uvloop.run(send())


@pytest.fixture
def server():
    with Receiver() as running:
        yield running


@pytest.mark.parametrize(
    "host", ["shop.example", "127.0.0.1", "[::ffff:127.0.0.1]", "2130706433", "127.1"]
)
def test_a_host_that_leads_to_loopback_is_never_connected_to(server, host):
    with pytest.raises(NoReply):
        post(f"http://{host}:{server.port}/", "other.example", "127.0.0.2")
    assert server.requests == []


@pytest.mark.parametrize("allowed", [" Shop.Example. ", "127.0.0.0/8", "127.0.0.1"])
def test_the_operator_can_allow_a_host_or_a_range(server, allowed):
    assert post(f"http://shop.example:{server.port}/", allowed).status == 200


def test_a_long_reply_is_cut_and_a_login_in_the_url_is_used(server):
    server.respond = lambda request: (200, 10**6 * b"x")
    reply = post(f"http://user:pass@shop.example:{server.port}/", "shop.example")
    assert (reply.body, reply.complete) == (10 * b"x", False)
    assert server.requests[0].headers["authorization"] == "Basic dXNlcjpwYXNz"


def test_a_long_header_and_an_odd_reason_phrase_are_still_a_success(server, monkeypatch):
    monkeypatch.setitem(BaseHTTPRequestHandler.responses, 200, ("Très bien", ""))
    server.respond = lambda request: (200, b"ok", {"Content-Security-Policy": 20_000 * "x"})
    assert post(server.url, "127.0.0.1").status == 200
