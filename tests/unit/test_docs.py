import re

from gateway.infra.events import EVENT_TYPES
from gateway.infra.settings import (
    CheckoutSettings,
    DashboardSettings,
    MonitoringSettings,
    RateSettings,
    RetentionSettings,
    Settings,
    SigningSettings,
    SmtpSettings,
    WebhookSettings,
    WebSettings,
)
from gateway.networks.bitcoin.network import BitcoinSettings
from gateway.networks.evm.addresses import FACTORY
from gateway.networks.evm.network import EvmSettings
from gateway.web.api.routes import OPERATIONS
from tests.support.vyper_code import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_the_receiver_shown_is_the_sample_shops():
    shown = re.search(r"```python\n(.*?)```", page("integrating.md"), re.DOTALL)[1]
    assert (ROOT / "gateway/demo/receiver.py").read_text().partition("\n\n")[2] == shown


def test_every_call_event_and_setting_is_documented():
    assert [
        each.path for each in OPERATIONS if f"{each.method} {each.path}`" not in page("api.md")
    ] == []
    assert [name for name in EVENT_TYPES if f"`{name}`" not in page("webhooks.md")] == []
    sections = (Settings, WebSettings, WebhookSettings, RateSettings, EvmSettings, BitcoinSettings)
    sections += (CheckoutSettings, SigningSettings, SmtpSettings)
    sections += (DashboardSettings, MonitoringSettings, RetentionSettings)
    keys = {key for section in sections for key in section.__struct_fields__}
    assert [
        key for key in keys if not re.search(rf"[`.\[]{key}[`.\]]", page("configuration.md"))
    ] == []
    assert FACTORY in page("addresses.md")
