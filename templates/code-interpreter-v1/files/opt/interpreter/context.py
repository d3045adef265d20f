"""A context: one kernel at a time, the line of cells that wait for it, and its replacement when it dies."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from bash_kernel import BashKernel
from kernel import Emit, Event, Kernel, discard, error_event, output_event
from python_kernel import PythonKernel

KERNELS: dict[str, Callable[[], Kernel]] = {"python": PythonKernel, "bash": BashKernel}

# A cell whose client has gone is interrupted this often, and its kernel is killed after the last try.
INTERRUPT_SECONDS = 3
INTERRUPTS = 10


class KernelError(Exception):
    """The kernel's process ended, or would not start."""


def describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


class Context:
    def __init__(self, id: str, language: str, cwd: str) -> None:
        self.id, self.language, self.cwd = id, language, cwd
        self._kernel: Kernel | None = None
        self._turn = asyncio.Lock()
        self._removed = False
        # Why the kernel was killed, if this server did it.
        self._killed_because = ""

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def start(self, warm: bool = False) -> None:
        async with self._turn:
            kernel = await self._running_kernel()
            if warm and isinstance(kernel, PythonKernel):
                await self._while_alive(kernel, kernel.warm_up())

    async def restart(self) -> None:
        self._kill("was restarted")
        async with self._turn:
            await self._drop_kernel()
            await self._running_kernel()

    async def remove(self) -> None:
        self._removed = True
        self._kill("was removed")
        async with self._turn:
            await self._drop_kernel()

    async def run(self, code: str, env: Mapping[str, str], emit: Emit, abandoned: asyncio.Event) -> None:
        """Runs a cell in its turn. Setting abandoned interrupts it, or withdraws it if it has not begun."""
        async with self._turn:
            if abandoned.is_set():
                return
            try:
                if self._kernel and self._kernel.exited.done():
                    await emit(output_event("stderr", f"{self._loss(self._kernel)}\n"))
                    await self._drop_kernel()
                kernel = await self._running_kernel()
                if not abandoned.is_set():
                    await self._execute(kernel, code, env, emit, abandoned)
            except KernelError as error:
                # With nobody to tell, the dead kernel stays for the next cell to find.
                if not abandoned.is_set():
                    await emit(error_event("KernelDied", str(error)))
                    await self._drop_kernel()

    async def _execute(
        self, kernel: Kernel, code: str, env: Mapping[str, str], emit: Emit, abandoned: asyncio.Event
    ) -> None:
        await kernel.drain()
        kernel.emit = emit
        stopper = asyncio.create_task(self._stop_when(abandoned, kernel))
        try:
            await self._while_alive(kernel, kernel.execute(kernel.cell(code, env)))
        finally:
            stopper.cancel()
            await kernel.drain()
            kernel.emit = discard

    async def _stop_when(self, abandoned: asyncio.Event, kernel: Kernel) -> None:
        await abandoned.wait()
        for _ in range(INTERRUPTS):
            kernel.interrupt()
            await asyncio.sleep(INTERRUPT_SECONDS)
        self._kill("was killed because a cell that had timed out would not stop")

    async def _running_kernel(self) -> Kernel:
        if self._removed:
            raise KernelError("The context was removed.")
        if self._kernel:
            return self._kernel
        said: list[str] = []

        async def remember(event: Event) -> None:
            said.append(event["text"])

        try:
            self._kernel = kernel = KERNELS[self.language]()
            kernel.emit = remember
            try:
                await self._while_alive(kernel, kernel.start(self.cwd))
            finally:
                await kernel.drain()
                kernel.emit = discard
        except (OSError, KernelError) as error:
            await self._drop_kernel()
            cause = "".join(said)[-2000:] or error
            raise KernelError(f"The {self.language} kernel did not start: {cause}") from error
        return kernel

    async def _while_alive(self, kernel: Kernel, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [task, kernel.exited]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if task.cancel():
            raise KernelError(self._loss(kernel))
        task.result()

    def _loss(self, kernel: Kernel) -> str:
        cause = self._killed_because or describe_exit(kernel.exited.result())
        return f"The {self.language} kernel {cause}. Its variables are lost; files are kept."

    def _kill(self, because: str) -> None:
        if self._kernel:
            self._killed_because = because
            self._kernel.kill()

    async def _drop_kernel(self) -> None:
        kernel, self._kernel, self._killed_because = self._kernel, None, ""
        if kernel:
            await kernel.close()
