"""`glovebox setup --e2b`, on a host of the test's own."""

import pytest

from harness import setup_host
from harness.api import Api

host = setup_host.host


@pytest.mark.long  # It needs the image e2b.
def test_what_setup_prints_is_all_that_a_client_needs(host):
    done = host.setup("--e2b", "--image", "base", "--allow", "api.example.com:443")
    assert "root" in done.stderr and "api.example.com:443" in done.stderr
    given = dict(line.removeprefix("export ").split("=") for line in done.stdout.splitlines())
    assert set(given) == {"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_DOMAIN", "E2B_API_KEY"}
    made = Api(given["E2B_API_URL"]).request("POST", "/v2/sandboxes", {"templateID": "base"},
                                             {"X-API-Key": given["E2B_API_KEY"]}).ok()
    assert made["domain"] == given["E2B_DOMAIN"]
    headers = {"E2b-Sandbox-Id": made["sandboxID"], "X-Access-Token": made["envdAccessToken"]}
    written = Api(given["E2B_SANDBOX_URL"]).request("POST", "/files?path=a", b"a", headers).ok()
    assert written[0]["path"] == "/home/user/a"
