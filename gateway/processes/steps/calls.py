"""The steps that call out, under the webhooks' address guard.

A call may be repeated after a crash. It carries the same Idempotency-Key each time.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import msgspec

from gateway.flows.retry_policy import StepError
from gateway.infra.db.unit import as_json
from gateway.infra.net.outbound import HttpClient
from gateway.payments.records.listed_addresses import read_address
from gateway.processes.decisions import feel
from gateway.processes.engine.variables import as_variables, decode_json
from gateway.processes.steps.job import Job

MAX_REPLY_BYTES = 64 * 1024


@dataclass(frozen=True)
class Caller:
    client: HttpClient
    job: Job
    credentials: Mapping[str, str]
    seconds: float

    async def call(self) -> feel.Value:
        arguments = self.job.arguments
        body = as_json(feel.for_json(arguments["body"])) if "body" in arguments else None
        status, answer = await self._exchange(body)
        return {"status": Decimal(status), "body": answer}

    async def begin_long_call(self, report_url: str) -> None:
        order = {
            "input": feel.for_json(self.job.arguments.get("body")),
            "report_url": report_url,
            "time_limit_seconds": int(self.seconds),
        }
        await self._exchange(as_json(order))

    async def screen(self) -> feel.Value:
        address = read_address("address", self.job.text("address"))
        question = {"address": address, "network": self.job.optional_text("network")}
        # Once the address is corrected, the service must not repeat what it said of the old one.
        key = f"{self.job.key}-{hashlib.sha256(address.encode()).hexdigest()[:8]}"
        _, answer = await self._exchange(as_json(question), key)
        # An answer that is not understood must never pass for "not listed".
        if not isinstance(answer, dict) or not isinstance(answer.get("listed"), bool):
            raise StepError("bad_reply", 'The service did not answer {"listed": true or false}.')
        return {"reason": None, **answer}

    async def _exchange(self, body: str | None, key: str | None = None) -> tuple[int, feel.Value]:
        headers = {**self.credentials, "idempotency-key": key or self.job.key}
        if body is not None:
            headers["content-type"] = "application/json"
        reply = await self.client.request(
            self.job.text("url"),
            None if body is None else body.encode(),
            headers,
            seconds=self.seconds,
            max_bytes=MAX_REPLY_BYTES,
        )
        if reply.status // 100 != 2:
            raise StepError("http_status", f"The service answered {reply.status}.", reply.status)
        if not reply.complete:
            if len(reply.body) < MAX_REPLY_BYTES:
                raise StepError("connection_lost", "The answer broke off.")
            raise StepError("bad_reply", f"The answer is over {MAX_REPLY_BYTES // 1024} KiB.")
        try:
            answer = decode_json(reply.body.decode("utf-8-sig"))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return reply.status, None
        except (RecursionError, InvalidOperation):
            raise StepError("bad_reply", "The answer's JSON is out of bounds.") from None
        feel.Budget().weigh(answer)
        return reply.status, as_variables(answer)
