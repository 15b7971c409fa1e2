import os
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
import uvloop
from psycopg.conninfo import conninfo_to_dict

from gateway.cli.setup.new_config import new_config
from gateway.core.errors import Invalid, SetupError
from gateway.core.url_logins import check_own_url
from gateway.core.validation import check_url
from gateway.infra.net.outbound import HttpClient
from gateway.networks.node import fetch
from gateway.roles.configuration import configure
from tests.support.outside.servers import LocalServer

NETWORK = """
[networks.my-chain]
family = "evm"
title = "Mine"
livemode = false
chain_id = 5
rpc_url = "http://node.example/secret-key"
block_seconds = 0.5
confirmations = 12
tokens.usdc = { contract = "0x5fbdb2315678afecb367f032d93f642f64180aa3", decimals = 6 }
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.roles.configuration.configure_logging", lambda *_: None)

    def load(text, **variables):
        monkeypatch.setattr(os, "environ", variables)
        path = tmp_path / "tillwatch.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return configure(path, "test")

    return load


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load("\ufeff" + NETWORK.replace("\n", "\r\n"))[0] == load(NETWORK)[0]


def test_variables_win_over_the_file(load):
    settings, catalog = load(
        NETWORK,
        TILLWATCH_WEB__PORT=" 9000 ",
        TILLWATCH_WEBHOOKS__ALLOW='["10.0.0.0/8"]',
        TILLWATCH_NETWORKS__MY_CHAIN__CONFIRMATIONS="7",
        TILLWATCH_PORT="tcp://set-by-kubernetes",
    )
    assert (settings.public_url, settings.webhooks.allow) == (
        "http://127.0.0.1:9000",
        ("10.0.0.0/8",),
    )
    assert catalog["my-chain"].confirmations == 7
    assert list(catalog["my-chain"].assets) == ["ETH", "USDC"]


def test_the_defaults_are_the_promised_ones(load):
    settings, catalog = load((files("gateway.cli.setup") / "tillwatch.toml").read_text())
    webhooks = settings.webhooks
    hours = [seconds / 3600 for seconds in webhooks.retry_seconds[2:]]
    assert (webhooks.retry_seconds[:2], hours) == ((2, 4), [0.5, 1, 2, 4, 8, 24, 48])
    assert (webhooks.progress_retry_seconds, webhooks.timeout_seconds) == ((2, 4), 60)
    assert (webhooks.allow, settings.rates.fixed, len(catalog)) == ((), {}, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[web]\nport = 'eighty'", "web.port: expected int"),
        ("[web]\nprot = 80", "web.prot: unknown field"),
        ("public_url = 'pay.example.com'", "public_url: must be a URL"),
        ("[webhooks]\nallow = ['http://shop']", "webhooks.allow: 'http://shop' is neither"),
        ("[webhooks]\nretry_seconds = [1, -1]", "webhooks.retry_seconds[1]: expected float > 0"),
        ("[rates.fixed]\nETH = 1", 'rates.fixed."ETH": must be a pair'),
        ("[rates.fixed]\n'ETH/USD' = 0", 'rates.fixed."ETH/USD": must be a number above zero'),
        ("[rates.fixed]\n'ETH/USD' = '1,5'", 'rates.fixed."ETH/USD": invalid decimal'),
        (NETWORK.replace("usdc", "shady"), "rates: SHADY has no source of prices"),
        (NETWORK.replace("chain_id = 5", ""), "networks.my-chain.chain_id: is required"),
        (NETWORK.replace("= 12", "= 0"), "networks.my-chain.confirmations: expected int >= 1"),
        (NETWORK.replace("= 6", "= 'six'"), "networks.my-chain.tokens.usdc.decimals: expected"),
        (
            NETWORK.replace("0x5fb", "0x5Fb"),
            "networks.my-chain.tokens.usdc.contract: the address has a wrong checksum",
        ),
        (NETWORK.replace("http:", "ftp:"), "networks.my-chain.rpc_url: must be a URL"),
        (
            NETWORK.replace("node.example/", "rpc:12/secret-key@127.0.0.1:1#"),
            "networks.my-chain.rpc_url: it is not clear where the password ends",
        ),
        ("log_level = 'loud'", "log_level: must be one of: debug, info, warning, error"),
        ("[smtp]\nhost = 'smtp://me:secret-key@mail'\nsender = 'a@b'", "smtp: host is a name"),
        (NETWORK.replace('"evm"', '"monero"'), "networks.my-chain.family: must be one of"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_by_its_key_and_cause(load, text, message):
    with pytest.raises(Invalid) as error:
        load(text)
    assert str(error.value).startswith(message)
    assert "secret-key" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("port = ", "line 1|end of"),
        ("a".encode("utf-16"), "UTF-8"),
        ("\ndata_dir =\xa0'a'\n", "line 2.*no-break"),
        ("data_dir = \u201ca\u201d\n", "curly quotes"),
        ('data_dir = "C:\\data"\n', "single quotes"),
        ("data_dir = /srv/data\n", "Text goes in quotes"),
    ],
)
def test_a_file_that_is_not_toml_says_so(load, text, message):
    with pytest.raises(SetupError, match=message):
        load(text)


def test_a_choice_may_be_in_capitals_and_a_password_may_begin_like_a_list(load):
    text = "[smtp]\nhost = 'mail'\nsender = 'a@b'\nsecurity = ' TLS'"
    settings, _ = load(text, TILLWATCH_LOG_LEVEL="DEBUG", TILLWATCH_SMTP__PASSWORD="[x#1")
    assert (settings.log_level, settings.smtp.security) == ("debug", "tls")
    assert settings.smtp.password == "[x#1"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((each, each) for each in ("Qx7/pL9=", "a#b", "a?b", "a@b", "/a@b", "50%", "a%ffb")),
        *((each, each) for each in ("a%41/b", "a:b", "[a] \\b", "pä€")),
        ("Qx7%2FpL9%3D", "Qx7/pL9="),
    ],
)
def test_a_password_reaches_the_node_and_the_database_as_it_is_meant(load, written, meant):
    with LocalServer(lambda request: (200, request.headers["authorization"].encode())) as node:
        settings, catalog = load(
            NETWORK,
            TILLWATCH_NETWORKS__MY_CHAIN__RPC_URL=f"http://rpc:{written}@127.0.0.1:{node.port}",
            TILLWATCH_DATABASE_URL=f"postgresql://me:{written}@db/shop?sslmode=require",
        )

        async def ask():
            async with HttpClient() as client:
                return await fetch(client, catalog["my-chain"].rpc_urls[0], b"", {})

        with ThreadPoolExecutor(1) as thread:
            reply = thread.submit(uvloop.run, ask()).result()
        assert b64decode(reply.body.split()[1]).decode() == f"rpc:{meant}"
    database = conninfo_to_dict(settings.database_url)
    assert (database["password"], database["host"]) == (meant, "db")


@pytest.mark.parametrize(
    "url", ["https://node:8545/v1?owner=me@example.com", "http://[::1]:8545/a@b", "http://a:1/@b"]
)
def test_an_at_sign_after_the_host_begins_no_password(url):
    assert check_own_url("rpc_url", url) == url


def test_the_password_of_a_shops_url_is_named_and_not_shown():
    with pytest.raises(Invalid, match="its password") as error:
        check_url("url", "https://shop:Qx7/pL9=@shop.example/hook")
    assert "Qx7" not in str(error.value)


@pytest.mark.parametrize(
    ("public_url", "listener"),
    [
        ("http://127.0.0.1:8150", ("127.0.0.1", 8150)),
        ("http://localhost:8150/", ("127.0.0.1", 8150)),
        ("http://[::1]:8150", ("::1", 8150)),
        ("https://pay.example.com:8443", ("127.0.0.1", 8000)),
        ("http://localhost:8080/pay", ("127.0.0.1", 8000)),
    ],
)
def test_a_new_config_listens_where_its_url_leads_unless_a_proxy_does(load, public_url, listener):
    settings, _ = load(new_config(public_url, None))
    assert (settings.web.host, settings.web.port) == listener
