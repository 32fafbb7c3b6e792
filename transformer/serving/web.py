"""The HTTP layer: it reads a request, admits or rejects it, and has a thread answer it."""

import asyncio
import dataclasses
import functools
import hmac
import json
import logging
import traceback
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route as Path

from transformer.errors import InputError
from transformer.serving import api, connections, sockets
from transformer.serving.clients import Client, HungUpError
from transformer.serving.detection import Detector
from transformer.serving.routes import Route

log = logging.getLogger(__name__)

_MAX_BYTES_PER_CHARACTER = 12  # JSON and forms may spell a character with escapes.
# Weblate drops a service for 30 minutes after a 429, so this many requests may wait for a turn.
MAX_WAITING = 512


@dataclasses.dataclass(frozen=True)
class ServerSettings:
    api_key: str | None
    max_characters: int  # The limit for one text.
    max_requests: int  # This many requests are worked on at once.


def application(routes: Sequence[Route], settings: ServerSettings) -> Starlette:
    """Returns the ASGI application, with the paths /translate, /detect, /languages and /health."""
    detector, threads = Detector(routes), ThreadPoolExecutor(settings.max_requests)
    places = asyncio.Semaphore(settings.max_requests + MAX_WAITING)
    max_bytes = _MAX_BYTES_PER_CHARACTER * api.FULL_TEXTS * settings.max_characters + 2**16

    async def admitted_fields(request: Request) -> dict[str, Any]:
        fields = await _fields(request, max_bytes)
        _check_access(request, fields.get("api_key"), settings.api_key)
        return fields

    async def in_turn(request: Request, client: Client, work: Callable[[], Any]) -> JSONResponse:
        """Returns the result of `work`, which a thread does when one is free."""
        if places.locked():
            raise HTTPException(429, "Slowdown: the server's queue is full", {"Retry-After": "1"})
        async with places:
            hang_up = asyncio.ensure_future(request.receive())  # Nothing else follows the body.
            hang_up.add_done_callback(lambda _: client.hang_up())
            try:
                return JSONResponse(await asyncio.wrap_future(threads.submit(client.run, work)))
            except HungUpError:
                raise ClientDisconnect from None
            except InputError:
                raise
            except Exception as error:  # Its message may quote the text, so it is not logged.
                stack = "".join(traceback.format_tb(error.__traceback__))
                log.error("A request has failed with %s:\n%s", type(error).__name__, stack)
                raise HTTPException(500, "Cannot translate text") from None
            finally:
                hang_up.cancel()

    async def translate(request: Request) -> JSONResponse:
        fields, client = await admitted_fields(request), Client()
        client_routes = [route.for_client(client) for route in routes]
        query = api.query(fields, client_routes, settings.max_characters)
        return await in_turn(request, client, functools.partial(api.answer, query, detector))

    async def detect(request: Request) -> JSONResponse:
        texts = api.texts(await admitted_fields(request), settings.max_characters)
        work = functools.partial(api.detect, texts, routes, detector)
        return await in_turn(request, Client(), work)

    async def languages(request: Request) -> JSONResponse:
        return JSONResponse(api.languages(routes))

    async def health(request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def refusal(request: Request, error: Exception) -> JSONResponse:
        if not isinstance(error, HTTPException):
            error = HTTPException(400, str(error))
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    cors = Middleware(CORSMiddleware, ["*"], allow_methods=["*"], allow_headers=["*"])
    return Starlette(
        routes=[
            Path("/translate", translate, methods=["POST"]),
            Path("/detect", detect, methods=["POST"]),
            Path("/languages", languages),
            Path("/health", health),
        ],
        middleware=[cors] if settings.api_key else [],
        exception_handlers=dict.fromkeys((HTTPException, InputError, ClientDisconnect), refusal),
    )


def _check_access(request: Request, given: object, key: str | None) -> None:
    """Rejects a request without the API key, or, if there is no key, one not from localhost.

    Otherwise a proxy or a web page could reach a server without a key under another name.
    """
    if not key:
        host, origin = (request.headers.get(header, "localhost") for header in ("host", "origin"))
        if not all(map(sockets.is_local_name, (host, origin.rpartition("//")[2]))):
            raise HTTPException(
                403, "Without an API key, this server answers only as and to localhost"
            )
    elif not given:
        raise HTTPException(400, "Please contact the server operator to get an API key")
    elif not (isinstance(given, str) and hmac.compare_digest(ascii(given), ascii(key))):
        raise HTTPException(403, "Invalid API key")


async def _fields(request: Request, max_bytes: int) -> dict[str, Any]:
    """Returns a request's fields: those of its JSON, or else of its form and its query string."""
    body = await _body(request, max_bytes)
    content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()

    async def replay() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    try:
        if content_type.endswith(("/json", "+json")):
            if not isinstance(fields := json.loads(body), dict):
                raise InputError("it is not an object")
            return fields
        # Starlette would garble a form's text that is not escaped, as curl sends it.
        pairs: list[tuple[str, Any]] = _form_fields(request.scope["query_string"])
        if content_type != "multipart/form-data":
            return _by_name(pairs + _form_fields(body))
        form = await Request(request.scope, replay).form(max_files=0, max_part_size=max_bytes)
        return _by_name(pairs + form.multi_items())
    except (ValueError, RecursionError):
        cause = (
            "JSON format"
            if "json" in content_type
            else "request: the form is not in UTF-8, or damaged"
        )
        raise InputError(f"Invalid {cause}") from None


async def _body(request: Request, max_bytes: int) -> bytes:
    """Returns a request's body, unless it is too large or arrives too slowly."""
    too_large = HTTPException(413, f"Invalid request: it has more than {max_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(connections.TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise too_large
    except TimeoutError:
        message = f"The request did not arrive in {connections.TIMEOUT_SECONDS} seconds"
        raise HTTPException(408, message, {"Connection": "close"}) from None
    return bytes(body)


def _form_fields(form: bytes) -> list[tuple[str, Any]]:
    return urllib.parse.parse_qsl(form.decode(), keep_blank_values=True, errors="strict")


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the value of each field, which is a list if the field is repeated."""
    lists: dict[str, list[Any]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in lists.items()}
