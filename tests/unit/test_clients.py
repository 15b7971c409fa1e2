import pytest

from gateway.core.errors import Invalid
from gateway.infra.host.settings import Settings, WebSettings
from gateway.infra.host.settings_file import load_settings
from gateway.web.common.clients import client_address, client_group

SETTINGS = Settings(web=WebSettings(trusted_proxies=("127.0.0.1", "10.0.0.0/8")))


def scope(peer, *forwarded):
    headers = [(b"x-forwarded-for", each.encode()) for each in forwarded]
    return {"client": (peer, 4711), "headers": headers}


@pytest.mark.parametrize(
    ("peer", "forwarded", "client"),
    [
        ("127.0.0.1", [], "127.0.0.1"),
        ("192.0.2.1", ["192.0.2.2"], "192.0.2.1"),
        ("127.0.0.1", ["192.0.2.9, 192.0.2.2, 10.1.1.1"], "192.0.2.2"),
        ("127.0.0.1", ["192.0.2.9", "192.0.2.2:5000"], "192.0.2.2"),
        ("::ffff:127.0.0.1", ["[2001:db8::1]:443"], "2001:db8::1"),
        ("127.0.0.1", ["192.0.2.9, unknown"], "127.0.0.1"),
    ],
)
def test_only_a_trusted_proxy_may_name_the_client(peer, forwarded, client):
    assert client_address(scope(peer, *forwarded), SETTINGS) == client


def test_an_ipv6_subscriber_counts_as_one_client():
    assert client_group(scope("2001:db8::1:2"), SETTINGS) == "2001:db8::/64"


def test_a_proxy_that_is_no_address_stops_the_start():
    with pytest.raises(Invalid, match="trusted_proxies: nginx is not"):
        load_settings(None, {"TILLWATCH_WEB__TRUSTED_PROXIES": '["nginx"]'})
