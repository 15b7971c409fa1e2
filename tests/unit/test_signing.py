from gateway.webhooks.signing import headers_for


def test_the_standard_webhooks_test_vector():
    secret, body = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", b'{"test": 2432232314}'
    headers = headers_for(
        "standard", "msg_p5jXN8AQM9LWM0D4loKWxJek", "", body, [secret], 1614265330
    )
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
