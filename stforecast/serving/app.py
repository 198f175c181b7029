"""The routes, and the server that listens for them."""

import asyncio
import json
import logging
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from ipaddress import ip_address

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

from stforecast.errors import ForecastError, InputError
from stforecast.serving.answers import OPTIONS, Answerer
from stforecast.serving.workers import WorkerLost, Workers, collect_garbage_soon

log = logging.getLogger(__name__)

_MOST_WAITING = 64
_BODY_SECONDS = 60


def create_app(answerer: Answerer, most_bytes: int, workers: int = 1) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Each worker takes one request at a time, so that memory stays bounded. A lone one needs no process of its own.
    respond = answerer.answer if workers == 1 else Workers(answerer, workers).answer
    threads, waiting = ThreadPoolExecutor(workers), asyncio.Semaphore(_MOST_WAITING * workers)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return Response(json.dumps({"error": error.detail}), error.status_code, error.headers, "application/json")

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/model")
    async def model() -> Response:
        return Response(json.dumps(answerer.description()), media_type="application/json")

    @app.post("/forecast")
    async def forecast(request: Request) -> Response:
        given = request.query_params
        if given.keys() - set(OPTIONS):
            message = f"The query parameters are {', '.join(OPTIONS)}. Readings go in the body."
            raise HTTPException(HTTPStatus.BAD_REQUEST, message)
        query = {name: given.getlist(name) if name in ("above", "below") else given[name] for name in given}
        if waiting.locked():
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, "The server is busy. Try again.", {"Retry-After": "1"})
        async with waiting:
            body = await _body(request, most_bytes)
            try:
                answer = await asyncio.wrap_future(threads.submit(respond, body, query))
            except (InputError, ForecastError) as error:  # only absurd readings make a sound model overflow
                raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from None
            except WorkerLost as error:
                raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, str(error), {"Retry-After": "1"}) from None
        return Response(answer, media_type="application/json")

    return app


async def _body(request: Request, most_bytes: int) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/") or "content-encoding" in request.headers:
        raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send plain JSON or CSV as the whole body.")
    body, announced = bytearray(), int(request.headers.get("content-length", 0))
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            chunks = request.stream()
            while max(announced, len(body)) <= most_bytes and (chunk := await anext(chunks, b"")):
                body += chunk
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "The body did not arrive whole. Send it again.") from None
    if max(announced, len(body)) > most_bytes:
        raise HTTPException(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"The body is over the limit of {most_bytes:,} bytes. Send only recent readings, or raise --max-mb.",
        )
    return bytes(body)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on {host}, port {port} ({reason}). Choose another --port or --host.") from None
    # asyncio sets this only on sockets of its own making. Without it, a short answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM, which let the requests under way finish."""
    host, port = listener.getsockname()[:2]
    shown = f"[{host}]" if ":" in host else host
    if ip_address(host).is_loopback:
        # Or else any web page could reach the model through a name of its own that resolves to this machine.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", shown], www_redirect=False)
    else:
        log.warning("Anyone who can reach this port can use the model: there is no password and no encryption.")
    print(f"Serving at http://{shown}:{port} (POST /forecast, GET /model, GET /health). Ctrl-C stops it.", flush=True)
    collect_garbage_soon()
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=10)).run([listener])
