"""psycopg's pool, made to lose neither a cancellation nor a connection on Python 3.11."""

import asyncio

from psycopg_pool import AsyncConnectionPool

from gateway.infra.db.connections import Connection


class Pool(AsyncConnectionPool[Connection]):
    # Calls of the two methods below that are under way.
    _handovers = 0

    async def getconn(self, timeout: float | None = None) -> Connection:
        cancellations = _cancellations()
        self._handovers += 1
        try:
            connection = await super().getconn(timeout)
        finally:
            self._handovers -= 1
        # The pool drops a cancellation that comes together with a connection.
        if _cancellations() > cancellations:
            await self.putconn(connection)
            raise asyncio.CancelledError
        return connection

    async def putconn(self, conn: Connection) -> None:
        # Among others it may have to wait, and a cancellation then would lose the connection for
        # good. Alone it needs no shield, which would cost every unit two turns of the loop.
        await (asyncio.shield(self._put_back(conn)) if self._handovers else self._put_back(conn))

    async def _put_back(self, connection: Connection) -> None:
        self._handovers += 1
        try:
            await super().putconn(connection)
        finally:
            self._handovers -= 1


def _cancellations() -> int:
    task = asyncio.current_task()
    return task.cancelling() if task else 0
