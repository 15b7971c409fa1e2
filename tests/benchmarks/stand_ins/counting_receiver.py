"""A shop that costs almost nothing, takes 200 ms at `/slow`, and never answers at `/hang`.

`GET /N` waits for the Nth paid webhook, and answers with the time at which it came.
"""

import asyncio
import re
import sys
import time

import uvloop

paid_at = []
waiting = {}


class Receiver(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        self.buffer += data
        head, complete, body = self.buffer.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if not complete or len(body) < (int(length[1]) if length else 0):
            return
        self.buffer = b""
        if head.startswith(b"GET"):
            waiting[int(head.split()[1][1:])] = self
        elif not head.startswith(b"POST /hang"):
            if b'"event":"payment.filled"' in body:
                paid_at.append(time.time())
            if head.startswith(b"POST /slow"):
                asyncio.get_running_loop().call_later(0.2, self.answer, b"ok")
            else:
                self.answer(b"ok")
        for count in [count for count in waiting if count <= len(paid_at)]:
            waiting.pop(count).answer(b"%f" % paid_at[count - 1])

    def answer(self, body):
        if self.transport.is_closing():
            return
        self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


async def main():
    server = await asyncio.get_running_loop().create_server(Receiver, "127.0.0.1", int(sys.argv[1]))
    await server.serve_forever()


uvloop.run(main())
