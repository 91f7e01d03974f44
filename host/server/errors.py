"""Errors in the shape that OpenAI's clients read."""

import json
import logging
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

import pyweb

_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}


class ApiError(Exception):
    """An error that is sent in OpenAI's form.

    `param` names the parameter at fault. `code` is OpenAI's word for the fault.
    """

    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        kind = _TYPES.get(status, "invalid_request_error")
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    @staticmethod
    def of(error: Exception) -> "ApiError":
        if isinstance(error, ApiError):
            return error
        if isinstance(error, HTTPException):
            return ApiError(error.status_code, error.detail)
        if isinstance(error, pyweb.InputError | pyweb.UnsupportedError):
            is_long = "the model's context is" in str(error)
            return ApiError(400, str(error), code="context_length_exceeded" if is_long else None)
        if isinstance(error, pyweb.Error):
            return ApiError(503 if isinstance(error, pyweb.OutOfMemoryError) else 500, str(error))
        logging.getLogger(__name__).error("A request has failed.", exc_info=error)
        return ApiError(500, "The server has failed. Its log says why.")

    def response(self) -> Response:
        return json_response(self.body, self.status)


def json_response(content: Any, status: int = 200) -> Response:
    """Returns a JSON response. Unlike Starlette's own, it can quote a request's invalid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")
