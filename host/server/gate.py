"""Checks each request before the API sees it: who may ask, how much, and how many at once."""

import asyncio
import contextlib
import hmac
import ipaddress
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .errors import ApiError

_LONGEST_JSON, _LONGEST_AUDIO = 4 * 2**20, 25 * 2**20  # bytes of a request
_PATIENCE = 120  # seconds for a request's body to arrive


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The server's limits. `parallel` requests are answered at once, and `queue` more may wait.

    A request's Host header may be loopback or one of `hosts`, and with `is_public` any address.
    """

    key: str | None = None
    hosts: Collection[str] = ()
    origins: Collection[str] = ()
    is_public: bool = False
    parallel: int = 4
    queue: int = 32

    def check(self, headers: Headers) -> None:
        # A page elsewhere can point its own name at this machine, but cannot forge these headers.
        if not self._allows_host(host := headers.get("host", "")):
            raise ApiError(403, f"The host {host!r:.100} is not allowed. See --allow-host.")
        origin = headers.get("origin")
        if origin is not None and origin not in self.origins and "*" not in self.origins:
            raise ApiError(403, f"The origin {origin!r:.100} is not allowed. See --allow-origin.")
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if self.key and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(key.encode("latin-1"), self.key.encode())
        ):
            raise ApiError(401, "The API key is missing or wrong.", code="invalid_api_key")

    def _allows_host(self, host: str) -> bool:
        start, _, port = host.rpartition(":")
        name = (start if start and port.isdigit() else host).lower()
        try:
            return ipaddress.ip_address(name.strip("[]")).is_loopback or self.is_public
        except ValueError:
            return name == "localhost" or name in map(str.lower, self.hosts)


class Gate:
    """Middleware that reads a request whole, and cancels its answer when the client leaves.

    It then also runs what the API has pushed on the scope's "cleanup", an ExitStack.
    """

    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self._app, self._policy = app, policy
        self._slots, self._admitted = asyncio.Semaphore(policy.parallel), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._policy.check(Headers(scope=scope))
            if scope["method"] != "POST":
                return await self._app(scope, receive, send)
            if self._admitted >= self._policy.parallel + self._policy.queue:
                raise ApiError(429, "The queue is full. Try again.", code="rate_limit_exceeded")
            self._admitted += 1
            try:
                if (body := await _body(scope, receive)) is not None:
                    await self._answer_while_wanted(scope, body, receive, send)
            finally:
                self._admitted -= 1
        except ApiError as error:
            await error.response()(scope, receive, send)

    async def _answer_while_wanted(
        self, scope: Scope, body: bytes, receive: Receive, send: Send
    ) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})

        async def answer() -> None:
            async with self._slots:
                with contextlib.ExitStack() as cleanup:
                    await self._app({**scope, "cleanup": cleanup}, messages.get, send)

        async def cancel_on_leaving() -> None:
            await receive()
            answering.cancel()

        async with asyncio.TaskGroup() as tasks:
            answering, watching = map(tasks.create_task, (answer(), cancel_on_leaving()))
            answering.add_done_callback(lambda _: watching.cancel())


async def _body(scope: Scope, receive: Receive) -> bytes | None:
    """Returns a request's body, or None if its client leaves first."""
    limit = _LONGEST_AUDIO if scope["path"].startswith("/v1/audio/") else _LONGEST_JSON
    body, declared = bytearray(), int(Headers(scope=scope).get("content-length", 0))
    try:
        async with asyncio.timeout(_PATIENCE):
            while max(declared, len(body)) <= limit:
                if (message := await receive())["type"] == "http.disconnect":
                    return None
                body += message["body"]
                if not message.get("more_body") and len(body) <= limit:
                    return bytes(body)
    except TimeoutError:
        raise ApiError(408, f"The request did not arrive within {_PATIENCE} seconds.") from None
    raise ApiError(413, f"A request may take {limit:,} bytes.", code="request_too_large")
