import os
from importlib.resources import files

import pytest

from gateway.cli.configuration import configure
from gateway.core.errors import Invalid, SetupError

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
    monkeypatch.setattr("gateway.cli.configuration.configure_logging", lambda *_: None)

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
    settings, catalog = load((files("gateway.cli") / "tillwatch.toml").read_text())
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
        (NETWORK.replace('"evm"', '"tron"'), "networks.my-chain.family: must be one of"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_by_its_key_and_cause(load, text, message):
    with pytest.raises(Invalid) as error:
        load(text)
    assert str(error.value).startswith(message)
    assert "secret-key" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"), [("port = ", "line 1|end of"), ("a".encode("utf-16"), "UTF-8")]
)
def test_a_file_that_is_not_toml_says_so(load, text, message):
    with pytest.raises(SetupError, match=message):
        load(text)


def test_the_log_level_may_be_in_capitals(load):
    settings, *_ = load(NETWORK, TILLWATCH_LOG_LEVEL="DEBUG")
    assert settings.log_level == "debug"
