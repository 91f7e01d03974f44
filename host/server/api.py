"""The routes of OpenAI's API, and the thread that serves them."""

import asyncio
import functools
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

import pyweb

from .. import subtitles
from .errors import ApiError, json_response
from .gate import Gate, Policy
from .parameters import Chat, Completion, Transcription
from .replies import Reply

_LONGEST_RECORDING = 2 * 3600  # seconds. A small file may hold any amount of silence.


class Served(NamedTuple):
    """A model, with the name that it is listed by, and then any others that it answers to."""

    names: Sequence[str]
    model: pyweb.LanguageModel | pyweb.SpeechModel


class _Api:
    def __init__(self, served: Sequence[Served]) -> None:
        self._served, self._created = served, int(time.time())

    def _find(self, name: str | None, kind: type = object) -> tuple[str, Any]:
        """Returns the listed name and the model of a kind. Without a `name`, it is the first."""
        fitting = [x for x in self._served if isinstance(x.model, kind)]
        if found := next((x for x in fitting if name is None or name in x.names), None):
            return found.names[0], found.model
        listed = ", ".join(repr(x.names[0]) for x in fitting) or "none"
        message = f"There is no model {name!r:.200} for this request. The server has {listed}."
        raise ApiError(404, message, param="model", code="model_not_found")

    def _described(self, name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "pyweb"}

    async def models(self, request: Request) -> Response:
        data = [self._described(x.names[0]) for x in self._served]
        return json_response({"object": "list", "data": data})

    async def model(self, request: Request) -> Response:
        return json_response(self._described(self._find(request.path_params["name"])[0]))

    async def complete(self, request: Request, kind: type[Chat | Completion]) -> Response:
        asked = kind.of_json(await request.body())
        name, model = self._find(asked.model, pyweb.LanguageModel)
        answer = await asyncio.to_thread(asked.start, model)
        request.scope["cleanup"].callback(answer.cancel)
        reply = Reply(answer, model=name, is_chat=kind is Chat)
        if not asked.stream:
            return json_response(await reply.whole())
        events = reply.events(include_usage=asked.stream_options.include_usage)
        headers = {"Cache-Control": "no-cache"}
        return StreamingResponse(events, headers=headers, media_type="text/event-stream")

    async def transcribe(self, request: Request, translate: bool) -> Response:
        async with request.form(max_files=1, max_fields=20) as form:
            for name, value in form.multi_items():  # a field may come several times
                Transcription.of({**form, name: value})
            asked = Transcription.of(form)
            if not isinstance(asked.file, UploadFile):
                raise ApiError(400, "The recording must be sent as a file.", param="file")
            audio = await asked.file.read()
        _, model = self._find(asked.model, pyweb.SpeechModel)
        options = {"language": asked.language or None, "max_seconds": _LONGEST_RECORDING}
        transcript = await asyncio.to_thread(
            model.transcribe, audio, translate=translate, **options
        )
        segments = [segment async for segment in transcript]
        if asked.response_format in subtitles.FORMATS:
            text = "".join(subtitles.pieces(segments, asked.response_format))
            return PlainTextResponse(text + "\n")
        content = {"text": transcript.text}
        if asked.response_format == "verbose_json":
            content |= {
                "task": "translate" if translate else "transcribe",
                "language": transcript.language,
                "duration": transcript.duration,
                "segments": [{"id": index, **x._asdict()} for index, x in enumerate(segments)],
            }
        return json_response(content)


async def _refuse(request: Request, error: Exception) -> Response:
    return ApiError.of(error).response()


def application(served: Sequence[Served], policy: Policy) -> Starlette:
    api = _Api(served)
    posts: dict[str, Any] = {
        "/v1/chat/completions": functools.partial(api.complete, kind=Chat),
        "/v1/completions": functools.partial(api.complete, kind=Completion),
        "/v1/audio/transcriptions": functools.partial(api.transcribe, translate=False),
        "/v1/audio/translations": functools.partial(api.transcribe, translate=True),
    }
    sharing: Any = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"]}
    return Starlette(
        routes=[
            Route("/v1/models", api.models),
            Route("/v1/models/{name:path}", api.model),
            *(Route(path, call, methods=["POST"]) for path, call in posts.items()),
        ],
        middleware=[
            Middleware(CORSMiddleware, allow_origins=list(policy.origins), **sharing),
            Middleware(Gate, policy),
        ],
        exception_handlers=dict.fromkeys(
            (ApiError, HTTPException, pyweb.Error, Exception), _refuse
        ),
    )


@contextmanager
def serving(served: Sequence[Served], policy: Policy, listener: socket.socket) -> Iterator[str]:
    """Serves on a socket that listens already, and yields the base URL for a client."""
    config = uvicorn.Config(
        application(served, policy),
        lifespan="off",
        ws="none",
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    host, port = listener.getsockname()[:2]
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
    finally:
        server.should_exit = True
        thread.join()
