"""Creates and kills 20 sandboxes, and prints their native ids."""

from e2b import Sandbox
from support import native_id

for _ in range(20):
    sandbox = Sandbox.create()
    assert sandbox.kill()
    print(native_id(sandbox))
