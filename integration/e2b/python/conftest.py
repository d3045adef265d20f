"""Fixtures for tests that integration/e2b_test.go runs against a local stack."""

import os
from urllib.parse import urlsplit

import pytest
from e2b import Sandbox
from support import LONG


def pytest_configure():
    # With these unset the SDK would call a public service.
    for name in ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"):
        if urlsplit(os.environ.get(name, "")).hostname != "127.0.0.1":
            raise pytest.UsageError(f"{name} must be a loopback URL; run these tests with `make test-e2b`")


@pytest.fixture(scope="session")
def sandbox():
    """One sandbox for the tests that leave it running."""
    shared = Sandbox.create(timeout=LONG, envs={"SHARED": "yes"})
    yield shared
    shared.kill()


@pytest.fixture
def own():
    """Returns the sandbox that it is given, and kills it when the test ends."""
    owned = []

    def adopt(made):
        owned.append(made)
        return made

    yield adopt
    for each in owned:
        each.kill()


@pytest.fixture
def create(own):
    """Sandbox.create, for a sandbox that ends with the test."""
    return lambda *args, **options: own(Sandbox.create(*args, **{"timeout": LONG, **options}))
