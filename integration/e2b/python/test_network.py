"""The two sites are servers of the Go test. Over TLS they answer only to "Bearer second"."""

import os

import pytest
from e2b import ALL_TRAFFIC, Secret, SecretException, SecretNotFoundException
from support import output

FIRST, SECOND = "first.e2b.test", "second.e2b.test"


def reaches(sandbox, site):
    return output(sandbox, f"curl -fs -o /dev/null http://{site}/ && echo yes || true") == "yes"


def test_rules(create):
    sandbox = create()
    assert reaches(sandbox, FIRST)
    sandbox.update_network({"allow_out": [SECOND], "deny_out": [ALL_TRAFFIC]})
    assert (reaches(sandbox, FIRST), reaches(sandbox, SECOND)) == (False, True)
    assert sandbox.get_info().network["allow_out"] == [SECOND]
    sandbox.update_network({})
    assert reaches(sandbox, FIRST)
    assert not reaches(create(allow_internet_access=False), FIRST)


def test_a_secret_is_added_outside_the_guest(create):
    secret = Secret.create("Token", "first")
    assert (secret.name, secret.version) == ("token", 1)
    assert Secret.update(secret.secret_id, "second", metadata={"for": "tests"}).version == 2
    rule = {"transform": {"headers": {"Authorization": "Bearer " + Secret.fill("token")}}}
    sandbox = create(network={"rules": {FIRST: [rule]}})
    assert output(sandbox, f"curl -fsS https://{FIRST}/") == "accepted"

    assert [(each.name, each.metadata) for each in Secret.list().next_items()] == [("token", {"for": "tests"})]
    with pytest.raises(SecretException, match="already"):
        Secret.create("token", "third")
    with pytest.raises(SecretNotFoundException):
        Secret.get_info("token", api_key=os.environ["SANDBAR_TEST_OTHER_KEY"])
    assert Secret.destroy("token") and not Secret.destroy("token")
