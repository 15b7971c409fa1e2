"""The files in deploy/ name only what the gateway has. `deploy/check` validates their form."""

import re

import pytest

from gateway.cli.main import tillwatch
from gateway.infra.host.settings import Settings
from gateway.infra.host.settings_file import load_settings
from gateway.operations.monitoring.metrics import GAUGES
from tests.support.vyper_code import ROOT


def text_of(*patterns):
    paths = [path for each in patterns for path in ROOT.glob(each) if path.is_file()]
    return "\n".join(path.read_text() for path in paths if path.suffix != ".pyc")


def test_every_variable_is_a_setting():
    names = set(re.findall(r"TILLWATCH_\w+", text_of("deploy/**/*", "docs/guides/operations.md")))
    assert len(names) > 10
    assert {name[10:].split("__")[0].lower() for name in names} <= set(Settings.__struct_fields__)
    fitting = {"URL": "https://pay.example.com", "FORMAT": "json", "PROXIES": '["10.0.0.0/8"]'}
    load_settings(None, {name: fitting.get(name.split("_")[-1], "1") for name in names})


def test_every_command_line_is_understood():
    units = re.findall(r"ExecStart=\S+/tillwatch (.*)", text_of("deploy/systemd/*"))
    pods = re.findall(r"args: \[(.*)\]", text_of("deploy/kubernetes/*"))
    assert units and pods
    for line in units + pods:
        name, *arguments = line.replace(",", "").split()
        tillwatch.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("name", ["deploy/prometheus/alerts.yaml", "docs/reference/monitoring.md"])
def test_every_metric_that_is_named_exists(name):
    named = set(re.findall(r"\btillwatch_(\w+?)(?:_count)?\b", text_of(name)))
    assert named - set(GAUGES) == {"request_seconds"}
    assert name.endswith("yaml") or named > set(GAUGES)


def test_only_the_worker_is_given_the_signing_key():
    holders = [
        path.name for path in ROOT.glob("deploy/kubernetes/*") if "SIGNING" in path.read_text()
    ]
    assert holders == ["worker.yaml"]
