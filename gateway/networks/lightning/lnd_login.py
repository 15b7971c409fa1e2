"""An LND node's URL, macaroon and certificate, in each of the forms that people have them in."""

import re
import ssl
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gateway.core.errors import Invalid
from gateway.core.url_logins import check_own_url

GRPC_PORT = 10009
MAX_FILE_BYTES = 64 * 1024

# Either of each will do.
_NEEDED = (
    {"invoices:write", "uri:/lnrpc.Lightning/AddInvoice"},
    {"invoices:read", "uri:/lnrpc.Lightning/LookupInvoice"},
)
# Whatever else is not reading is taken to be able to move money, or to make a macaroon that can.
_HARMLESS = {
    "address:write",
    *(f"uri:/lnrpc.Lightning/{name}" for name in ("GetInfo", "ListInvoices", "SubscribeInvoices")),
}.union(*_NEEDED)


@dataclass(frozen=True)
class LndLogin:
    url: str = field(repr=False)
    # In hexadecimal, as LND takes it.
    macaroon: str = field(repr=False)
    certificate: bytes | None = field(repr=False)

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        return _trusting(self.certificate) if self.certificate else None


def read_login(where: str, url: str, macaroon: str, certificate: str) -> LndLogin:
    """No refusal repeats what it was given."""
    if (url := url.strip()).lower().startswith("lndconnect://"):
        host, _, query = url[len("lndconnect://") :].partition("?")
        given = {key: unquote(value) for key, value in re.findall("([^&=]+)=([^&]*)", query)}
        url = f"https://{host}"
        if carried := given.get("macaroon"):
            # Even if another is used, this one lies on the server.
            _read_macaroon(f"{where}.rpc_url's macaroon", carried)
        macaroon = macaroon or carried or ""
        certificate = certificate or given.get("cert", "")
    parts = urlsplit(url := check_own_url(f"{where}.rpc_url", url).rstrip("/"))
    if parts.port == GRPC_PORT:
        raise Invalid(
            f"{where}.rpc_url", f"{GRPC_PORT} is for gRPC. Give the REST port, often 8080"
        )
    if str(parts.hostname).endswith(".onion"):
        raise Invalid(f"{where}.rpc_url", "is an onion address, and the gateway does not use Tor")
    if not macaroon.strip():
        raise Invalid(f"{where}.macaroon", "is needed with a node. Give LND's invoice.macaroon")
    return LndLogin(
        url,
        _read_macaroon(f"{where}.macaroon", macaroon).hex(),
        _read_certificate(f"{where}.tls_cert", certificate) if certificate.strip() else None,
    )


def _read_macaroon(where: str, text: str) -> bytes:
    for macaroon in _readings(where, text):
        with suppress(IndexError, KeyError, ValueError):
            permissions = _permissions(macaroon)
            break
    else:
        raise Invalid(where, "is not an LND macaroon in hex or base64, nor the name of such a file")
    if any(not each.endswith(":read") for each in permissions - _HARMLESS):
        raise Invalid(
            where,
            "allows more than invoices, so it may be able to spend. Give invoice.macaroon, or one "
            "from: lncli bakemacaroon invoices:read invoices:write",
        )
    if not all(permissions & either for either in _NEEDED):
        raise Invalid(where, "cannot both make and read invoices. Give invoice.macaroon")
    return macaroon


def _permissions(macaroon: bytes) -> set[str]:
    """LND keeps them in the identifier, as a protocol buffer. Its signature covers that."""
    head = dict(_records(macaroon[1:]))
    if macaroon[0] != 2 or head[2][0] != 3 or macaroon[-35:-32] != b"\x00\x06\x20":
        raise ValueError("another format")
    operations = [[*_records(value)] for key, value in _records(head[2][1:]) if key == 0x1A]
    return {
        f"{dict(operation)[0x0A].decode()}:{action.decode()}"
        for operation in operations
        for key, action in operation
        if key == 0x12
    }


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Both formats have a byte for the key and then a length. A zero ends a macaroon's head."""
    at = 0
    while at < len(data) and (key := data[at]):
        length = 0
        for shift in (0, 7, 14):
            at += 1
            length |= (data[at] & 0x7F) << shift
            if data[at] < 0x80:
                break
        if len(value := data[at + 1 : at + 1 + length]) < length:
            raise ValueError("cut short")
        yield key, value
        at += 1 + length


def _read_certificate(where: str, text: str) -> bytes:
    for certificate in _readings(where, text):
        with suppress(ValueError, ssl.SSLError):
            _trusting(certificate)
            return certificate
    raise Invalid(where, "is not a certificate in PEM, hex or base64, nor the name of such a file")


def _trusting(certificate: bytes) -> ssl.SSLContext:
    from cryptography import x509

    extensions = x509.load_der_x509_certificate(certificate).extensions
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=certificate)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # A server's own certificate identifies it under any name, and LND's seldom has the one in
    # use. An authority's has no names, and vouches for many servers.
    is_own = any(isinstance(each.value, x509.SubjectAlternativeName) for each in extensions)
    context.check_hostname = not is_own
    return context


def content_of(text: str) -> str:
    """Of the file that it names, in base64. What names no readable file stays as it is."""
    try:
        with Path(text.strip()).expanduser().open("rb") as file:
            return b64encode(file.read(MAX_FILE_BYTES)).decode()
    except (OSError, ValueError, RuntimeError):
        return text


def _readings(where: str, text: str) -> list[bytes]:
    """All that the text, or the file that it names, may stand for. Encodings may be nested."""
    found = [text.strip().encode()]
    try:
        with Path(text.strip()).expanduser().open("rb") as file:
            found = [file.read(MAX_FILE_BYTES)]
    except PermissionError:
        raise Invalid(where, "names a file that this user may not read") from None
    except (OSError, ValueError, RuntimeError):
        pass
    for each in found:
        pem = re.search(rb"-----BEGIN CERTIFICATE-----(.*?)-----END", each, re.DOTALL)
        packed = re.sub(rb"\s|\\n", b"", pem[1] if pem else each).rstrip(b"=")
        if re.fullmatch(rb"(?:[0-9a-fA-F]{2}){16,}", packed):
            found.append(bytes.fromhex(packed.decode()))
        elif re.fullmatch(rb"[\w+/-]{32,}", packed) and len(packed) % 4 != 1:
            found.append(b64decode(packed + b"==", b"-_"))
    return found
