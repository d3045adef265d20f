"""Python cells: the client's side of an IPython kernel, which ipython_main.py is."""

import asyncio
import re
import sys
from pathlib import Path
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.connect import write_connection_file
from jupyter_client.session import Session

from kernel import Cell, Event, Kernel, error_event, output_event

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/vnd.sandbar.table+json": "data",
}
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# Few messages are queued here, so that a slow client costs the kernel memory and not the server.
QUEUED_MESSAGES = 8
# Over IPC, a "port" is the suffix of a socket's name.
SHELL, IOPUB, STDIN, HEARTBEAT, CONTROL = range(1, 6)


def event_of(kind: str, content: dict[str, Any]) -> Event | None:
    match kind:
        case "stream":
            return output_event(content["name"], content["text"])
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "error":
            return error_event(content["ename"], content["evalue"], COLOURS.sub("", "\n".join(content["traceback"])))
        case "execute_result" | "display_data" | "update_display_data":
            data = content["data"]
            result: Event = {FORMATS[mime]: value for mime, value in data.items() if mime in FORMATS}
            if extra := {mime: value for mime, value in data.items() if mime not in FORMATS}:
                result["extra"] = extra
            return result | {"type": "result", "is_main_result": kind == "execute_result"}
    return None


class PythonKernel(Kernel):
    def __init__(self) -> None:
        super().__init__()
        # Messages are not signed: only the user can open the sockets' directory.
        self._session = Session(key=b"")
        self._shell = zmq.asyncio.Context.instance().socket(zmq.DEALER)
        self._iopub = zmq.asyncio.Context.instance().socket(zmq.SUB)
        self._request = ""
        self._idle = asyncio.Event()

    async def start(self, cwd: str) -> None:
        file, sockets = str(self.dir / "connection.json"), str(self.dir / "socket")
        write_connection_file(file, SHELL, IOPUB, STDIN, HEARTBEAT, CONTROL, ip=sockets, transport="ipc")
        self._iopub.rcvhwm = QUEUED_MESSAGES
        self._iopub.subscribe(b"")
        self._iopub.connect(f"ipc://{sockets}-{IOPUB}")
        self._shell.connect(f"ipc://{sockets}-{SHELL}")
        await self._spawn([sys.executable, str(Path(__file__).with_name("ipython_main.py")), "-f", file], cwd)
        # What is published before the subscription arrives is lost, so ask until something is heard.
        while True:
            await self._send("kernel_info_request", {})
            await self._shell.recv_multipart()
            if await self._iopub.poll(1000):
                break
        self._background(self._relay())
        self._background(self._drop_replies())

    async def execute(self, cell: Cell) -> None:
        setup = {"env": cell.env, "changes": cell.changes, "in_clone": cell.in_clone}
        await self._run({"code": cell.code}, setup)

    async def warm_up(self) -> None:
        await self._run({"code": "", "silent": True}, {"warm_up": True})

    async def close(self) -> None:
        await super().close()
        self._shell.close(linger=0)
        self._iopub.close(linger=0)

    async def _run(self, content: dict[str, Any], setup: dict[str, Any]) -> None:
        self._idle.clear()
        await self._send(
            "execute_request", {"silent": False, "allow_stdin": False, "stop_on_error": False} | content, setup
        )
        await self._idle.wait()

    async def _send(self, kind: str, content: dict[str, Any], setup: dict[str, Any] | None = None) -> None:
        message = self._session.msg(kind, content, metadata=setup)
        self._request = message["msg_id"]
        await self._shell.send_multipart(self._session.serialize(message))

    async def _drop_replies(self) -> None:
        while True:
            await self._shell.recv_multipart()

    async def _relay(self) -> None:
        while True:
            _, frames = self._session.feed_identities(await self._iopub.recv_multipart())
            message = self._session.deserialize(frames)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") == self._request:
                if event := event_of(kind, content):
                    await self.emit(event)
                elif kind == "status" and content["execution_state"] == "idle":
                    self._idle.set()
            # A ready socket never yields, and a flood of output must not shut out requests.
            await asyncio.sleep(0)
