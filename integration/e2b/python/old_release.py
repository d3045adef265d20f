"""Runs on e2b 2.45, which uses the routes from before /v2."""

from e2b import Sandbox
from support import LONG, output


def test_the_main_job(create):
    sandbox = create(metadata={"a": "b"})
    sandbox.files.write("note", "kept")
    assert [each.metadata for each in Sandbox.list().next_items()] == [{"a": "b"}]
    sandbox.pause()
    resumed = Sandbox.connect(sandbox.sandbox_id, timeout=LONG)
    assert output(resumed, "ln -s note link; cat link") == "kept"
    assert resumed.files.get_info("link").symlink_target == "/home/user/note"
    assert resumed.kill()


def test_an_insecure_sandbox_needs_no_token(create):
    sandbox = create(secure=False)
    assert not sandbox._envd_access_token
    assert output(sandbox, "echo open") == "open"
