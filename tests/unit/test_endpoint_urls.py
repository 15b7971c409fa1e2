import pytest

from gateway.webhooks.urls import masked, without_secrets_of


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("shop.example", "shop.example"),
        ("shop.example/v2/payment-notifications", "shop.example/v2/payment-notifications"),
        ("me:p%40ss@shop.example:8443/hook#s3cret", "shop.example:8443/hook"),
        ("shop.example/hook?token=s3cret&to=a=b", "shop.example/hook?token=***&to=***"),
        ("shop.example?s3cret", "shop.example?***"),
        ("shop.example/?czNjcmV0cw==&czNjcmV0czM=", "shop.example/?***&***"),
        ("chat.example/services/T01/a1B2c3D4e5F6g7H8i9/", "chat.example/services/T01/***/"),
    ],
)
def test_a_url_is_shown_without_its_secrets(given, shown):
    assert masked(f"https://{given}") == masked(f"https://{shown}") == f"https://{shown}"


def test_a_reply_that_repeats_them_is_kept_without_them():
    url = "https://me:hunter22@shop.example/hook?token=s3%2Fcret&v=1"
    reply = "No route 1 for /hook?token=s3%2Fcret (s3/cret, hunter22)"
    assert without_secrets_of(url, reply) == "No route 1 for /hook?token=*** (***, ***)"
