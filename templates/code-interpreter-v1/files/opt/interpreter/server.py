"""The code interpreter's HTTP server, which E2B's SDKs call."""

import asyncio
import contextlib
import json
import os
import re
import sys
import uuid
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from context import KERNELS, Context, KernelError
from kernel import Event

PORT = 49999
MAX_REQUEST_BYTES = 16 << 20
MAX_CONTEXTS = 32
# Above the SDKs' default timeout, which older Python releases count from the last line.
KEEPALIVE_SECONDS = 90
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RefusalError as error:
        status, message = error.status, str(error)
    except KernelError as error:
        status, message = 500, str(error)
    except web.HTTPException as error:
        status, message = error.status, error.text or error.reason
    return web.json_response({"code": status, "message": message}, status=status)


async def read_body(request: web.Request) -> dict[str, Any]:
    try:
        body = json.loads(await request.read() or "{}")
    except (ValueError, RecursionError) as error:
        raise RefusalError(400, f"the body is not JSON: {error}") from error
    if not isinstance(body, dict):
        raise RefusalError(400, "the body must be a JSON object")
    return body


def text_field(body: dict[str, Any], name: str, default: str | None = None) -> str:
    value = default if body.get(name) is None else body[name]
    if not isinstance(value, str) or not is_unicode(value):
        raise RefusalError(400, f"{name} must be a string of valid Unicode")
    return value


def is_unicode(text: str) -> bool:
    """JSON can spell half of a surrogate pair, which nothing else can."""
    return not re.search("[\ud800-\udfff]", text)


def language_field(body: dict[str, Any]) -> str:
    language = text_field(body, "language", "").lower() or "python"
    if language not in KERNELS:
        raise RefusalError(400, f"the language {language[:64]} is not offered; use {' or '.join(KERNELS)}")
    return language


def env_field(body: dict[str, Any]) -> dict[str, str]:
    env = body.get("env_vars") or {}
    if not isinstance(env, dict):
        raise RefusalError(400, "env_vars must be an object")
    for name, value in env.items():
        if not VARIABLE_NAME.fullmatch(name):
            raise RefusalError(400, f"env_vars: {name[:64]!r} is not a variable's name")
        if not isinstance(value, str) or "\0" in value or not is_unicode(value):
            raise RefusalError(400, f"env_vars: {name} must be a string of valid Unicode without NUL")
    return env


class Server:
    def __init__(self) -> None:
        self._home = Path.cwd()
        # A language's default context has the language as its id.
        self._contexts: dict[str, Context] = {}
        self._jobs: set[asyncio.Task[None]] = set()

    async def application(self) -> web.Application:
        """Returns once the default kernel is warm, so that an open port means a ready server."""
        # A kernel that the user has broken is reported to each cell.
        with contextlib.suppress(KernelError):
            await self._default("python").start(warm=True)
        app = web.Application(middlewares=[errors_as_json], client_max_size=MAX_REQUEST_BYTES)
        app.router.add_get("/health", self.health)
        app.router.add_post("/execute", self.execute)
        app.router.add_get("/contexts", self.list_contexts)
        app.router.add_post("/contexts", self.create_context)
        app.router.add_post("/contexts/{id}/restart", self.restart_context)
        app.router.add_delete("/contexts/{id}", self.remove_context)
        return app

    async def health(self, _: web.Request) -> web.Response:
        await self._finish(self._default("python").start())
        return web.Response(status=204)

    async def execute(self, request: web.Request) -> web.StreamResponse:
        body = await read_body(request)
        code, env = text_field(body, "code").removeprefix("\ufeff"), env_field(body)
        context_id = text_field(body, "context_id", "")
        if context_id and body.get("language"):
            raise RefusalError(400, "give context_id or language, not both")
        context = self._find(context_id) if context_id else self._default(language_field(body))

        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        abandoned = asyncio.Event()

        async def emit(event: Event) -> None:
            if abandoned.is_set():
                return
            try:
                # ASCII only, since the JavaScript SDK decodes each chunk by itself.
                await response.write(json.dumps(event).encode("ascii") + b"\n")
            except ConnectionError:
                abandoned.set()

        job = self._detach(context.run(code, env, emit, abandoned))
        try:
            while not (await asyncio.wait([job], timeout=KEEPALIVE_SECONDS))[0]:
                await emit({"type": "keepalive"})
        finally:
            abandoned.set()
        job.result()
        return response

    async def list_contexts(self, _: web.Request) -> web.Response:
        return web.json_response([context.describe() for context in self._contexts.values()])

    async def create_context(self, request: web.Request) -> web.Response:
        body = await read_body(request)
        language, cwd = language_field(body), str(self._home / text_field(body, "cwd", ""))
        if not os.path.isdir(cwd) or not os.access(cwd, os.X_OK):
            raise RefusalError(400, f"cwd: {cwd[:4096]} is not a directory that the sandbox's user can enter")
        if len(self._contexts) >= MAX_CONTEXTS:
            raise RefusalError(429, f"there are already {MAX_CONTEXTS} contexts; remove one")
        context = Context(str(uuid.uuid4()), language, cwd)
        self._contexts[context.id] = context
        try:
            await self._finish(context.start())
        except BaseException:
            # Nobody will learn its id.
            self._remove(context)
            raise
        return web.json_response(context.describe())

    async def restart_context(self, request: web.Request) -> web.Response:
        await self._finish(self._find(request.match_info["id"]).restart())
        return web.Response(status=204)

    async def remove_context(self, request: web.Request) -> web.Response:
        await asyncio.shield(self._remove(self._find(request.match_info["id"])))
        return web.Response(status=204)

    def _default(self, language: str) -> Context:
        return self._contexts.setdefault(language, Context(language, language, str(self._home)))

    def _find(self, context_id: str) -> Context:
        if context_id not in self._contexts:
            raise RefusalError(404, f"context {context_id[:64]} was not found")
        return self._contexts[context_id]

    def _remove(self, context: Context) -> asyncio.Task[None]:
        self._contexts.pop(context.id, None)
        return self._detach(context.remove())

    def _detach(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs work apart from its request, which is cancelled when the client goes."""
        job = asyncio.create_task(work)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    async def _finish(self, work: Coroutine[Any, Any, None]) -> None:
        await asyncio.shield(self._detach(work))


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else PORT
    web.run_app(Server().application(), host="127.0.0.1", port=port, handler_cancellation=True, shutdown_timeout=1)
