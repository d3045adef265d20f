"""Counts a file's words in a sandbox: create, upload, run, download, delete.

    python3 examples/python/job.py FILE

It needs only the standard library.
"""

import base64
import json
import os
import sys
import urllib.error
import urllib.request
import uuid
from http.client import HTTPResponse
from pathlib import Path
from typing import Any


class SandbarError(Exception):
    pass


def setting(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"{name} is not set")


API, DATA, KEY = setting("SANDBAR_URL"), setting("SANDBAR_DATA_URL"), setting("SANDBAR_API_KEY")


def call(method: str, url: str, body: dict[str, Any] | bytes | None = None, **headers: str) -> HTTPResponse:
    # To retry safely, send the same Idempotency-Key again.
    headers |= {"Authorization": f"Bearer {KEY}", "Idempotency-Key": str(uuid.uuid4())}
    headers["Content-Type"] = "application/octet-stream" if isinstance(body, bytes) else "application/json"
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        response: HTTPResponse = urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method))
    except urllib.error.HTTPError as refusal:
        raise SandbarError(f"{method} {url}: {refusal.code} {refusal.read().decode()}") from refusal
    return response


def wait(accepted: dict[str, Any]) -> None:
    """Waits for the operation of a 202 answer."""
    while True:
        operation = json.load(call("GET", f"{API}/v1/operations/{accepted['operation_id']}", Prefer="wait"))
        if operation["state"] == "succeeded":
            return
        if operation["state"] not in ("queued", "running"):
            raise SandbarError(operation["terminal_error"]["message"])


def run(sandbox: str, *command: str) -> int:
    """Shows a command's output as it comes, and returns its exit code."""
    request = {"command": command, "timeout": "5m"}
    with call("POST", f"{DATA}{sandbox}/commands", request, Accept="text/event-stream") as events:
        for line in events:
            if not line.startswith(b"data:"):
                continue
            event = json.loads(line.removeprefix(b"data:"))
            if event["type"] in ("stdout", "stderr"):
                # Bytes, since an event may end in the middle of a character.
                output = (sys.stdout if event["type"] == "stdout" else sys.stderr).buffer
                output.write(base64.b64decode(event["data_base64"]))
                output.flush()
            elif event["type"] == "process_exited":
                return int(event["exit_code"])
            elif event["type"] == "error":
                raise SandbarError(event["message"])
    raise SandbarError("the stream ended before the command")


def count_words(text: bytes) -> int:
    # The idle timeout cleans up if this program cannot.
    request = {"template": "base", "idle_timeout": "10m", "idle_action": "delete"}
    created = json.load(call("POST", f"{API}/v1/sandboxes", request))
    sandbox = f"/v1/sandboxes/{created['sandbox_id']}"
    try:
        wait(created)
        call("PUT", f"{DATA}{sandbox}/files/content?path=input.txt", text).close()
        if code := run(sandbox, "sh", "-c", "echo counting; wc -w <input.txt >count.txt"):
            raise SandbarError(f"the command ended with {code}")
        return int(call("GET", f"{DATA}{sandbox}/files/content?path=count.txt").read())
    finally:
        wait(json.load(call("DELETE", API + sandbox)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: job.py FILE")
    try:
        print(count_words(Path(sys.argv[1]).read_bytes()), "words")
    except (SandbarError, OSError) as error:
        sys.exit(str(error))
