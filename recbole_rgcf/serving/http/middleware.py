"""What happens to a request before its body is parsed: access control, the size limit, timing."""

import json
import time
from collections.abc import Collection
from http import HTTPStatus

from prometheus_client import Histogram
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recbole_rgcf.serving.http.access import API_KEY_VARIABLE, has_loopback_host, has_valid_key
from recbole_rgcf.serving.http.schemas import MAX_BODY_BYTES

PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")
_SIZE_MESSAGE = f"The body exceeds the limit of {MAX_BODY_BYTES:,} bytes."


def create_error_response(status: int, detail: str) -> Response:
    """Return {"detail": `detail`} in ASCII, since `detail` may quote an invalid surrogate."""
    headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


class GuardMiddleware:
    """Refuses a request that is unauthorized or too large; an empty `api_key` means loopback."""

    def __init__(self, app: ASGIApp, api_key: bytes) -> None:
        self._app = app
        self._api_key = api_key

    def _find_error(self, path: str, headers: dict[bytes, bytes]) -> Response | None:
        if not self._api_key:
            if not has_loopback_host(headers.get(b"host", b"localhost")):
                detail = f"The Host header must name loopback unless {API_KEY_VARIABLE} is set."
                return create_error_response(HTTPStatus.FORBIDDEN, detail)
        elif path not in PUBLIC_PATHS and not has_valid_key(
            headers.get(b"authorization", b""), self._api_key
        ):
            detail = "The header 'Authorization: Bearer KEY' is missing or has another key."
            return create_error_response(HTTPStatus.UNAUTHORIZED, detail)
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            return create_error_response(HTTPStatus.CONTENT_TOO_LARGE, _SIZE_MESSAGE)
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if error := self._find_error(scope["path"], dict(scope["headers"])):
            return await error(scope, receive, send)
        byte_count = 0

        async def receive_within_limit() -> Message:  # a chunked body states no length
            nonlocal byte_count
            message = await receive()
            byte_count += len(message.get("body", b""))
            if byte_count > MAX_BODY_BYTES:
                raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, _SIZE_MESSAGE)
            return message

        await self._app(scope, receive_within_limit, send)


class TimingMiddleware:
    """Records each request in `histogram`; one outside `paths` has the path label "other"."""

    def __init__(self, app: ASGIApp, histogram: Histogram, paths: Collection[str]) -> None:
        self._app = app
        self._histogram = histogram
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        status = int(HTTPStatus.INTERNAL_SERVER_ERROR)

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = int(message.get("status", status))
            await send(message)

        try:
            await self._app(scope, receive, send_and_record_status)
        finally:
            path = scope["path"] if scope["path"] in self._paths else "other"
            self._histogram.labels(path, status).observe(time.perf_counter() - start_time)
