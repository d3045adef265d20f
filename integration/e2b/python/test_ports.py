import json
import os

import pytest
from support import eventually, fetch, output, visit

ECHO = """
import http.server, json, ssl, threading

class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({k.lower(): v for k, v in self.headers.items()}).encode())

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("tls.pem")
for port in (8443, 49999, 8000):
    server = http.server.HTTPServer(("127.0.0.1", port), Echo)
    if port == 8443:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever).start()
"""


@pytest.fixture
def serving(create):
    def start(**network):
        sandbox = create(network=network)
        sandbox.files.write("echo.py", ECHO)
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        output(sandbox, f"openssl req -x509 {key} -subj /CN=guest -keyout tls.pem -out tls.pem")
        sandbox.commands.run("python3 echo.py", background=True, timeout=0).disconnect()
        token = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token or ""}
        eventually(lambda: visit(sandbox, 8000, headers=token)[0] == 200)
        return sandbox

    return start


def addressed(sandbox, port, path="/", headers=None):
    """As the SDKs do it when E2B_SANDBOX_URL is set."""
    route = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": str(port)}
    return fetch(os.environ["E2B_SANDBOX_URL"] + path, None, {**route, **(headers or {})})


def test_ports_are_public_by_default(serving):
    sandbox = serving(https_ports=[8443])
    assert json.loads(visit(sandbox, 8443)[1])["host"] == sandbox.get_host(8443)
    for reach in (visit, addressed):
        assert reach(sandbox, 8000)[0] == 200
        status, body = reach(sandbox, 8001)
        assert status == 502 and "port is not open" in json.loads(body)["message"]

        for path in ("/execute", "//execute", "/contexts/../execute"):
            assert reach(sandbox, 49999, path)[0] == 401
        assert reach(sandbox, 49999, "/contexts")[0] == 200
        status, body = reach(sandbox, 49999, "/execute", headers={"X-Access-Token": sandbox._envd_access_token})
        assert status == 200 and "x-access-token" not in json.loads(body)
    sandbox.kill()
    for reach in (visit, addressed):
        status, body = reach(sandbox, 8000)
        assert status == 502 and "was not found" in json.loads(body)["message"]


def test_private_traffic_needs_its_token(serving):
    sandbox = serving(allow_public_traffic=False, mask_request_host="app.test:${PORT}")
    for reach in (visit, addressed):
        for token in ("", sandbox._envd_access_token):
            assert reach(sandbox, 8000, headers={"E2B-Traffic-Access-Token": token})[0] == 403
        assert reach(sandbox, 49999, "/contexts")[0] == 403
    seen = json.loads(visit(sandbox, 8000, headers={"E2B-Traffic-Access-Token": sandbox.traffic_access_token})[1])
    assert (seen["host"], seen["x-forwarded-host"]) == ("app.test:8000", sandbox.get_host(8000))
    assert "e2b-traffic-access-token" not in seen
