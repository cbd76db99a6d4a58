"""The proxy, on the sealed network. Every contender runs the same client, bench/guest/fetch.py."""

import socket
from collections.abc import Callable
from functools import partial
from typing import IO

from tests.harness.sealed_proxy import CLOSE, CONNECTION, DECISION, ENDED, REPORT, Keeper

from .. import runsc
from ..api import Run
from ..guest import fetch
from ..measure import Line, Row, Sample, growth
from ..network import DESTINATIONS, TINYPROXY, Network, with_download
from ..stage import MIB, Stage, expect, guest_script, timed, wait_until
from ..targets import A_SECOND, MIB_A_SECOND, SHOW_SPEED, speed_at_least


def proxied_download(stage: Stage) -> Sample:
    run = stage.shared(with_download).granted_run()
    script = guest_script("fetch", "download", stage.size)
    return lambda: [float(run.shell(*script, network=True)) / (stage.size * MIB)]


def direct_download(stage: Stage) -> Sample:
    shell = runsc.live_container(stage, stage.shared(with_download).sockets)
    script = guest_script("fetch", "download", stage.size, "/tmp/origin")
    return lambda: [float(shell(*script)) / (stage.size * MIB)]


def seconds_a_tunnel(stage: Stage, reach_proxy: Callable[[], socket.socket]) -> float:
    return stage.shared(Network).inside(
        lambda: timed(fetch.tunnels, lambda: fetch.tunnel(reach_proxy()), stage.size)[0]
    ) / stage.size


def close_grant(keeper: Keeper, log: IO[bytes]) -> list[bytes]:
    """Gives the reason for each decision since the last time."""
    reports = bytearray()

    def is_closed() -> bool:
        reports.extend(log.read())
        return (len(reports) % REPORT.size == 0 and len(reports) > 0
                and REPORT.unpack(reports[-REPORT.size:])[0] not in (DECISION, ENDED))
    keeper.order(CLOSE)
    wait_until(is_closed, "the grant to close")
    return [each[5].rstrip(b"\0") for each in REPORT.iter_unpack(reports) if each[0] == DECISION]


def at_the_proxy(stage: Stage) -> Sample:
    """It has no port. To pay for a TCP connection as tinyproxy does, it is handed an end of one.
    Another process takes its reports, since a thread would vie with the client for Python."""
    network, path = stage.shared(Network), stage.directory() / "reports"
    keeper = Keeper(network.sealed, DESTINATIONS, log=stage.enter(path.open("wb")))
    stage.stack.callback(keeper.close)
    log, listener = stage.enter(path.open("rb", buffering=0)), stage.enter(network.new_socket())
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    address = listener.getsockname()

    def reach_proxy() -> socket.socket:
        client = fetch.connected(address)
        with listener.accept()[0] as accepted:
            keeper.order(CONNECTION, descriptors=[accepted.fileno()])
        return client

    def sample() -> list[float]:
        seconds = seconds_a_tunnel(stage, reach_proxy)
        expect(close_grant(keeper, log), [b"allowlisted"] * stage.size, "the proxy's decisions")
        return [seconds]
    return sample


def tinyproxy(stage: Stage) -> Sample:
    stage.shared(Network).start_tinyproxy()
    return lambda: [seconds_a_tunnel(stage, partial(fetch.connected, TINYPROXY))]


def granted_run(stage: Stage) -> Run:
    return stage.shared(Network).granted_run()


def from_inside(stage: Stage) -> Sample:
    run, script = stage.shared(granted_run), guest_script("fetch", "tunnels", stage.size)
    return lambda: [float(run.shell(*script, network=True)) / stage.size]


def held_open(stage: Stage, times: int) -> Sample:
    run, script = stage.shared(granted_run), guest_script("fetch", "together", times * stage.size)
    return lambda: [float(run.shell(*script, network=True))]


DOWNLOAD = Row("download", rounds=10, size=512, contenders={
    "Glovebox": proxied_download,
    "a host socket, read directly": direct_download,
}, lines=[
    Line("Download of {size} MiB through the proxy", "Glovebox", "a host socket, read directly",
         speed_at_least(0.25), MIB_A_SECOND),
])
TUNNELS = Row("tunnels", rounds=10, size=500, contenders={
    "Glovebox, at the proxy": at_the_proxy,
    "Glovebox, from inside": from_inside,
    "tinyproxy": tinyproxy,
}, lines=[
    Line("New tunnels, at the proxy", "Glovebox, at the proxy", "tinyproxy", speed_at_least(1),
         A_SECOND),
    Line("New tunnels, from inside a sandbox", "Glovebox, from inside", "tinyproxy", SHOW_SPEED,
         A_SECOND),
])
MORE_TUNNELS = growth("more-tunnels", "{tenfold} tunnels open together, and a request on each",
                      held_open, size=40)
