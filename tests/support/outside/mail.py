"""A real SMTP server on loopback, with a certificate of its own."""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from ipaddress import ip_address

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gateway.demo.run import free_port

USERNAME, PASSWORD = "gateway", "pässword 1"


def write_certificate(path, address="127.0.0.1", days_left=1):
    """Signed by itself, and with its key, so the file serves the server and whoever trusts it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Mail server")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(days=9), now + timedelta(days=days_left)
    )
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(certificate.public_bytes(Encoding.PEM) + secret)
    return path


class MailServer:
    """With TLS it demands a login. It never answers the command named in `hangs_at`."""

    def __init__(self, security="none", certificate=None, hangs_at=None):
        self.mails, self.logins = [], []
        self.is_full, self._hangs_at = False, hangs_at
        self.settings = {
            "host": "127.0.0.1",
            "port": free_port(),
            "security": security,
            "sender": "Gateway <gateway@example.com>",
        }
        options = {}
        if certificate:
            self.settings |= {"username": USERNAME, "password": PASSWORD}
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
            options = {"ssl_context" if security == "tls" else "tls_context": tls}
        self._needs_login = bool(certificate)
        self._controller = Controller(
            self,
            hostname="127.0.0.1",
            port=self.settings["port"],
            server_hostname="mail.example.com",
            authenticator=self._check_login,
            auth_require_tls=False,
            ready_timeout=60,
            **options,
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def _check_login(self, server, session, envelope, mechanism, login):
        self.logins.append(login)
        return AuthResult(success=login == (USERNAME.encode(), PASSWORD.encode()), handled=False)

    async def handle_DATA(self, server, session, envelope):
        await self._hang_if_at("DATA")
        if self._needs_login and not session.authenticated:
            return "530 Log in first"
        self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        return "452 Try later" if self.is_full else "250 OK"

    async def handle_QUIT(self, server, session, envelope):
        await self._hang_if_at("QUIT")
        return "221 Bye"

    async def _hang_if_at(self, command):
        if self._hangs_at == command:
            await asyncio.Event().wait()
