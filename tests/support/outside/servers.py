"""Small real HTTP servers on loopback."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from weakref import WeakSet

from standardwebhooks.webhooks import Webhook

from tests.support.waiting import eventually


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class LocalServer:
    """`answer` takes a `Request` and gives a status and a body, and perhaps headers."""

    # For one that is polled, as a new connection costs both sides more than the call does.
    keeps_connections = False

    def __init__(self, answer, port=0, host="127.0.0.1", tls=None):
        kept, keeps_connections = WeakSet(), self.keeps_connections

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1" if keeps_connections else "HTTP/1.0"

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                status, reply, *more = answer(Request(self.command, self.path, headers, body))
                reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                for name, value in dict(*more).items():
                    self.send_header(name, value)
                self.send_header("Content-Length", len(reply))
                # In one piece with the headers, so that the client wakes once.
                self._headers_buffer += [b"\r\n", reply]
                self.flush_headers()

            do_GET = do_POST = handle_any

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def verify_request(self, connection, _):
                if keeps_connections:
                    kept.add(connection)
                return True

        self._server, self._kept, self._is_closed = Server((host, port), Handler), kept, False
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}"
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def _accept(self):
        # `serve_forever` would have to wake all the time, to see whether it is to stop.
        while not self._is_closed:
            self._server.handle_request()

    def close(self):
        if self._is_closed:
            return
        self._is_closed = True
        socket.create_connection(self._server.server_address).close()
        self._accepting.join()
        self._server.server_close()
        for connection in list(self._kept):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Receiver(LocalServer):
    """A shop's endpoint. Whatever a test reads from it has had its signature checked."""

    def __init__(self, port=0, respond=lambda request: (200, b"ok")):
        self.requests = []
        self.respond = respond
        self.secret = self.endpoint_id = None
        super().__init__(self._record, port)

    def _record(self, request):
        self.requests.append(request)
        return self.respond(request)

    def events(self, name=None, payment=None):
        bodies = [Webhook(self.secret).verify(each.body, each.headers) for each in self.requests]
        return [
            body
            for body in bodies
            if name in (None, body["event"])
            and (payment is None or body.get("reference_id") == payment["reference_id"])
        ]

    def wait_for(self, name, payment=None, count=1):
        eventually(lambda: len(self.events(name, payment)) >= count, lambda: (name, self.events()))
        return self.events(name, payment)[count - 1]


def is_listening(port):
    """Not by binding the port, which could take it from under the server."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
