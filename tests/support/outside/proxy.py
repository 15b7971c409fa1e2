"""A reverse proxy on loopback that serves the gateway under a prefix."""

import http.client
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOP_HEADERS = ("connection", "transfer-encoding")


class PrefixProxy:
    def __init__(self, prefix):
        self.upstream_port = None
        # Paths that were asked for outside the prefix.
        self.strays = []
        self.refuses_streams = False
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def forward(self):
                if not self.path.startswith(f"{prefix}/"):
                    proxy.strays.append(self.path)
                    return self.send_error(404)
                if proxy.refuses_streams and self.path.endswith("/events"):
                    return self.send_error(502)
                upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)
                with closing(upstream), suppress(OSError, http.client.HTTPException):
                    return self.relay(upstream)

            def relay(self, upstream):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                headers = {**self.headers, "X-Forwarded-For": self.client_address[0]}
                upstream.request(self.command, self.path.removeprefix(prefix), body, headers)
                reply = upstream.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name.lower() not in HOP_HEADERS:
                        self.send_header(name, value)
                self.end_headers()
                while chunk := reply.read1():
                    self.wfile.write(chunk)

            do_GET = do_POST = forward

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{prefix}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
