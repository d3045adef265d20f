"""What the tests share, beside fixtures."""

import json
import os
import time
import uuid
from urllib.error import HTTPError
from urllib.request import Request, urlopen

LONG = 1800
PATIENCE = float(os.environ.get("SANDBAR_TEST_PATIENCE", "240"))


def eventually(probe):
    """Returns the first true result of probe."""
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def output(sandbox, command, **options):
    """The standard output of a command that must succeed, stripped."""
    return sandbox.commands.run(command, **{"timeout": PATIENCE, **options}).stdout.strip()


def fetch(url, data=None, headers=None):
    """Returns a response's status and body, whatever the status."""
    try:
        with urlopen(Request(url, data, headers or {}), timeout=PATIENCE) as response:
            return response.status, response.read()
    except HTTPError as refusal:
        with refusal:
            return refusal.code, refusal.read()


def visit(sandbox, port, path="/", data=None, headers=None):
    """fetch for a port's own host name, which has no DNS here."""
    return fetch(os.environ["E2B_SANDBOX_URL"] + path, data, {"Host": sandbox.get_host(port), **(headers or {})})


def native(path, body=None):
    """Calls the native API with the same key, and waits for the operation."""
    headers = {
        "Authorization": "Bearer " + os.environ["E2B_API_KEY"],
        "Content-Type": "application/json",
        "Idempotency-Key": str(uuid.uuid4()),
        "Prefer": "wait",
    }
    status, reply = fetch(
        os.environ["SANDBAR_URL"] + path, None if body is None else json.dumps(body).encode(), headers
    )
    assert status < 300, reply
    return json.loads(reply)


def native_id(sandbox):
    return f"sbx_{uuid.UUID(sandbox.sandbox_id)}"
