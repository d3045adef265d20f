import pytest
from e2b import CommandExitException, NotEnoughSpaceException
from support import LONG, output


def test_a_full_disk_is_an_error_and_no_more(create):
    sandbox = create()
    with pytest.raises(CommandExitException, match="No space left"):
        # fallocate takes most of the space without writing it.
        output(sandbox, "fallocate -l 100G /big; cat /dev/zero >/rest", user="root")
    with pytest.raises(NotEnoughSpaceException):
        sandbox.files.write("more", "x" * 4_000_000)
    sandbox.pause()
    sandbox.connect(timeout=LONG)
    sandbox.files.remove("/big")
    sandbox.files.write("more", "fits")
    assert output(sandbox, "cat more") == "fits"
