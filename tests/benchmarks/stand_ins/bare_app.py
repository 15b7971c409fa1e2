"""The baseline for the API: Litestar handlers that each do one statement and nothing else."""

import secrets
import sys

import uvloop
from litestar import Litestar, get, post
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from gateway.web.serving.server import serve_http

TABLE = """
    CREATE TABLE bare (
        id text PRIMARY KEY,
        amount numeric NOT NULL,
        network text,
        asset text,
        created_at timestamptz NOT NULL DEFAULT now()
    )
"""


async def main(port, database_url):
    options = {"autocommit": True, "row_factory": dict_row}
    async with AsyncConnectionPool(database_url, min_size=8, kwargs=options, open=False) as pool:

        async def one_row(sql, params):
            connection = await pool.getconn()
            try:
                return await (await connection.execute(sql, params)).fetchone()
            finally:
                await pool.putconn(connection)

        @post("/")
        async def create(data: dict) -> dict:
            return await one_row(
                "INSERT INTO bare VALUES (%s, %s, %s, %s) RETURNING *",
                [secrets.token_hex(), data["amount"], data["network"], data["asset"]],
            )

        @get("/{key:str}")
        async def read(key: str) -> dict:
            return await one_row("SELECT * FROM bare WHERE id = %s", [key])

        async with pool.connection() as connection:
            await connection.execute(TABLE)
        await serve_http(Litestar([create, read], logging_config=None), "127.0.0.1", port)


uvloop.run(main(int(sys.argv[1]), sys.argv[2]))
