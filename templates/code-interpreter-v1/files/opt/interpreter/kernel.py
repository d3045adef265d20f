"""What the kernels of all languages share: a process, its output and its environment."""

import abc
import asyncio
import codecs
import contextlib
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# One line of a reply to POST /execute.
Event = dict[str, Any]
Emit = Callable[[Event], Awaitable[None]]

# The agent rewrites this at each create, fork and resume. The server's own
# environment is that of the boot snapshot, which belongs to no sandbox.
SANDBOX_ENVIRON = Path(os.environ.get("SANDBAR_ENVIRON_FILE", "/run/sandbar/environ"))
PIPE_SIZE = 1 << 20


def sandbox_environ() -> dict[str, str]:
    entries = os.fsdecode(SANDBOX_ENVIRON.read_bytes()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry)


def output_event(stream: str, text: str) -> Event:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def error_event(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback or f"{name}: {value}"}


async def discard(_: Event) -> None:
    pass


@dataclass
class Cell:
    code: str
    # For this cell alone.
    env: Mapping[str, str]
    # The sandbox's variables that changed since the kernel's last cell; None removes one.
    changes: Mapping[str, str | None]

    @property
    def in_clone(self) -> bool:
        """Whether the kernel's memory was copied from another sandbox, or from the boot snapshot."""
        return "SANDBAR_SANDBOX_ID" in self.changes


class Pipe:
    """Text from a kernel. The writing end stays open here too, so there is no end of file."""

    def __init__(self, deliver: Callable[[str], Awaitable[None]]) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._deliver = deliver
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._in_order = asyncio.Lock()
        self._readable = asyncio.Event()

    async def pump(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            loop.add_reader(self._reader, self._readable.set)
            try:
                await self._readable.wait()
            finally:
                loop.remove_reader(self._reader)
            self._readable.clear()
            await self.drain()

    async def drain(self) -> None:
        """Delivers all that has been written so far."""
        async with self._in_order:
            with contextlib.suppress(BlockingIOError):
                if text := self._decoder.decode(os.read(self._reader, PIPE_SIZE)):
                    await self._deliver(text)

    def close(self) -> None:
        os.close(self._reader)
        os.close(self.writer)


class Kernel(abc.ABC):
    """A process that runs one cell at a time. Call close even if start fails."""

    def __init__(self) -> None:
        # Where output goes. Between cells it is dropped, so that background work is never held up.
        self.emit: Emit = discard
        # In memory, so that cells run on a full disk.
        self.dir = Path(tempfile.mkdtemp(prefix="interpreter-", dir="/dev/shm"))
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._process: asyncio.subprocess.Process | None = None
        self._environ = sandbox_environ()
        self._tasks: list[asyncio.Task[None]] = []
        self._pipes: list[Pipe] = []

    @abc.abstractmethod
    async def start(self, cwd: str) -> None:
        """Returns when the kernel can take a cell. If the process ends, it may never return."""

    @abc.abstractmethod
    async def execute(self, cell: Cell) -> None:
        """Returns when the cell has ended. If the process ends, it may never return."""

    def cell(self, code: str, env: Mapping[str, str]) -> Cell:
        old, self._environ = self._environ, sandbox_environ()
        changes = {name: self._environ.get(name) for name in old | self._environ}
        return Cell(code, env, {name: value for name, value in changes.items() if value != old.get(name)})

    async def drain(self) -> None:
        for pipe in self._pipes:
            await pipe.drain()

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    async def close(self) -> None:
        self.kill()
        if self._process:
            await self._process.wait()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for pipe in self._pipes:
            pipe.close()
        shutil.rmtree(self.dir, ignore_errors=True)

    def _signal(self, number: int) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(work))

    def _pipe(self, deliver: Callable[[str], Awaitable[None]]) -> int:
        pipe = Pipe(deliver)
        self._pipes.append(pipe)
        self._background(pipe.pump())
        return pipe.writer

    async def _spawn(
        self, argv: Sequence[str], cwd: str, stdin: int = asyncio.subprocess.DEVNULL, pass_fds: Sequence[int] = ()
    ) -> asyncio.subprocess.Process:
        self._process = process = await asyncio.create_subprocess_exec(
            *("/usr/bin/setpriv", "--pdeathsig", "KILL", *argv),
            cwd=cwd,
            env=os.environ | self._environ,
            stdin=stdin,
            stdout=self._pipe(lambda text: self.emit(output_event("stdout", text))),
            stderr=self._pipe(lambda text: self.emit(output_event("stderr", text))),
            pass_fds=pass_fds,
            start_new_session=True,
        )

        async def watch() -> None:
            self.exited.set_result(await process.wait())

        self._background(watch())
        return process
