"""A pytest plugin: tinyproxy is each sealed network's only way out, and its servers use it."""

import pytest

from .sealed import SealedNetwork
from .server import Server
from .upstream import Upstream


@pytest.fixture(scope="session", autouse=True)
def behind_upstream():
    start_hosts, configure = SealedNetwork.start_hosts, Server.configure
    proxies = {}

    def start_hosts_and_proxy(network, tls):
        start_hosts(network, tls)
        proxies[f"GLOVEBOX_SEALED_NETWORK={network.identity}"] = Upstream(network)

    def configure_with_proxy(server, settings):
        for proxy in filter(None, map(proxies.get, server.prefix)):
            settings = {**settings,
                        "egress": {**settings.get("egress", {}), "upstream_proxy": proxy.settings}}
        configure(server, settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SealedNetwork, "start_hosts", start_hosts_and_proxy)
        patch.setattr(Server, "configure", configure_with_proxy)
        yield
    assert proxies, "these tests made no sealed network"
