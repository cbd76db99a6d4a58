"""Eight tenants work on real gVisor and PostgreSQL, while every part of the server fails in turn.

The seed, GLOVEBOX_SOAK_SEED, fixes each lifecycle's work and the order of the faults. It cannot fix
what a fault interrupts. GLOVEBOX_SOAK_LIFECYCLES sets the length of the whole form. With -s,
pytest shows the progress and the figures.
"""

import contextlib
import itertools
import os
import random
import re
import threading
import time
import traceback
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.broker import credential
from harness.executor import Executor, read_or_empty
from harness.postgres import shared_postgres
from harness.sealed import allowlist
from harness.small_disk import SmallDiskServer
from harness.tenants import client
from harness.waiting import wait_for
from soak import census, e2b
from soak.faults import DAEMONS, KINDS, OUTAGES, PARTS, Faults
from soak.lifecycle import KEYED_HOST, MEMORY_BYTES, SLOW_STEPS, STEPS, WORKSPACE_BYTES, Lifecycle
from soak.tenant import PATIENCE_SECONDS, SECRET, Failed, Tenant

pytest_plugins = ["harness.sealed_fixture"]

SEED = os.environ.get("GLOVEBOX_SOAK_SEED", "1")
TENANTS, POOL, DATABASE_CONNECTIONS = 8, 2, 16
BREACHES_MAX = 20
FAULTS_PER_REPORT = 100
LIFECYCLES = int(os.environ.get("GLOVEBOX_SOAK_LIFECYCLES", 20000))
Form = namedtuple("Form", "lifecycles faults disk_bytes slow_steps")
SHORT = Form(32, len(KINDS), 256 << 20, {})
WHOLE = Form(LIFECYCLES, LIFECYCLES // 10, 1 << 30, SLOW_STEPS)
WORK = ["processes", "ports", "trees", "snapshots"]
SLOW_WORK = ["roots", "forks", "brokered", "e2b"]
MEMORY_SLACK_KIB = 8192
# Otherwise each of glibc's arenas keeps what its busiest moment took, which would hide a leak.
ALLOCATOR = {"GLIBC_TUNABLES": "glibc.malloc.arena_max=1:glibc.malloc.trim_threshold=65536"}
WEIGHTS = {"worker": 3, "executor": 3, "ingress": 2, "keeper": 8, "proxy": 8, "anchor": 4,
           "kernel": 6, "database stop": 2, "database crash": 2, "full disk": 3,
           "growing sandbox": 1}
SETTINGS = {
    "auth_mode": "token",
    "sandbox": {"pool": POOL, "reaper_interval_seconds": 5, "start_budget_seconds": 60,
                "min_free_disk_bytes": 64 << 20, "pool_idle_seconds": 5,
                "limits": {"workspace_bytes": WORKSPACE_BYTES, "memory_bytes": MEMORY_BYTES,
                           "inodes_max": 1000}},
    "egress": {"mode": "allowlist", "destinations": allowlist("api.example.com", KEYED_HOST)},
    "ingress": {"listen": "127.0.0.1:7490"},  # on the sealed network's own loopback
    "policy": {"sandbox_network": "allow"},
}
NAMES = [f"tenant{number}" for number in range(TENANTS)]


class Soak:
    def __init__(self, form, server, postgres, network):
        self.form, self.server = form, server
        key_options = ["--e2b"] if form.slow_steps else []
        self.faults = Faults(server, postgres, random.Random(f"{SEED} faults"), self.grow)
        *self.tenants, self.grower = [
            Tenant(name, client(server, name, options=key_options), self.faults, network)
            for name in [*NAMES, NAMES[0]]]
        self.numbers, self.over = itertools.count(), threading.Event()
        self.breaches = []

    def lifecycles(self):
        return sum(tenant.tally["lifecycles"] for tenant in self.tenants)

    def live_once(self, index, steps=None):
        number = next(self.numbers)
        tenant = self.tenants[index]
        lifecycle = Lifecycle(tenant, self.tenants[index - 1], number,
                              random.Random(f"{SEED} {number}"))
        try:
            lifecycle.live(steps or {**STEPS, **self.form.slow_steps})
        except AssertionError:  # A long run is worth more if it goes on.
            self.breaches.append(f"{lifecycle.path}: {traceback.format_exc()}")
            print(self.breaches[-1], flush=True)
            assert len(self.breaches) < BREACHES_MAX
            tenant.insist("POST", f"{lifecycle.path}/cancel", {})

    def work(self, index):
        while not self.over.is_set():
            self.live_once(index)

    def grow(self):
        """A run whose limit is larger than the disk uses it, and is told why it is stopped."""
        run = self.grower.insist("POST", "/v1/runs",
                                 {"limits": {"workspace_bytes": 2 * self.server.size}}).json
        path = f"/v1/runs/{run['run_id']}"
        fill = f"dd if=/dev/zero of=big bs=1M count={self.server.size >> 20}; sleep 60"

        def result():
            with contextlib.suppress(Failed):
                return self.grower.ask("POST", f"{path}/tools/sandbox.run_command",
                                       {"command": ["sh", "-c", fill]}).json
        assert wait_for(result, "the growing run", 120)["killed_by"] == "SERVICE_SHUTDOWN"
        self.grower.insist("POST", f"{path}/finish", {})

    def await_lifecycles(self, count, workers):
        def reached():
            for worker in workers:
                assert not worker.done(), worker.result()
            return self.lifecycles() >= count
        wait_for(reached, f"lifecycle {count}", 2 * PATIENCE_SECONDS)

    def run(self, plan, lifecycles):
        """Spreads the plan's faults over that many lifecycles."""
        began = time.monotonic()
        with ThreadPoolExecutor(TENANTS) as threads:
            workers = [threads.submit(self.work, index) for index in range(TENANTS)]
            try:
                for done, fault in enumerate(plan, 1):
                    self.await_lifecycles(lifecycles * done // (len(plan) + 1), workers)
                    self.faults.inject(*fault)
                    if done % FAULTS_PER_REPORT == 0:
                        print(f"{self.lifecycles():,} of {lifecycles:,} lifecycles and "
                              f"{len(self.breaches)} breaches after "
                              f"{time.monotonic() - began:,.0f} s", flush=True)
                self.await_lifecycles(lifecycles, workers)
            finally:
                self.over.set()
        for worker in workers:
            worker.result()

    def is_at_rest(self):
        status = Executor(self.server).ask("status")
        return status["pooled"] == POOL and not status["sandboxes"] and not status["pool_bytes"]

    def calm(self):
        """One lifecycle for each tenant and each slow step with no fault, and then nothing."""
        for step in self.form.slow_steps:
            self.live_once(0, {step: 1})
        with ThreadPoolExecutor(TENANTS) as threads:
            list(threads.map(self.live_once, range(TENANTS)))
        wait_for(self.is_at_rest, "every run's sandbox to go", 120)


def plan_faults(count):
    """Every kind comes once, and the rest by weight. The last fifth spares the daemons, so that
    what they leak has time to add up."""
    chance = random.Random(f"{SEED} plan")
    plan = [(kind,) for kind in chance.sample(KINDS, len(KINDS))]
    while len(plan) < count:
        kinds = [kind for kind in KINDS if kind not in DAEMONS or len(plan) < count * 0.8]
        kind, other = chance.choices(kinds, [WEIGHTS[kind] for kind in kinds], k=2)
        overlap = kind in OUTAGES[:3] and (other in DAEMONS or other in PARTS)
        plan.append((kind, other) if overlap else (kind,))
    return plan


def check_commands(tenants, site):
    seen = Counter(request["path"].partition("?")[2] for request in site.requests)
    assert set(seen.values()) == {1}, seen.most_common(5)
    for request in site.requests:
        owner = re.fullmatch(r"/echo\?of-(\w+)-.*", request["path"])
        assert request["headers"].get("authorization") == (owner and f"Bearer {SECRET}{owner[1]}")
    for tenant in tenants:
        assert tenant.witnessed <= seen.keys() and not tenant.refused & seen.keys()


def await_baseline(server, baseline):
    """The worker opens database connections as it needs them, and keeps them."""
    allowed = baseline | Counter({census.DATABASE: DATABASE_CONNECTIONS})
    deadline = time.monotonic() + 60
    while left := census.holdings(server) - allowed:
        assert time.monotonic() < deadline, f"left over: {left}"
        time.sleep(0.2)


def summarize(soak, seconds, memory):
    """What the soak did and met, as a Markdown table."""
    def listed(counts, names):
        return ", ".join(f"{name} {counts[name]:,}" for name in names)
    tally = sum((tenant.tally for tenant in soak.tenants), Counter())
    rows = {
        f"Seed {SEED}, {seconds:,.0f} s": "Count",
        "---": "---",
        "Work": listed(tally, ["lifecycles", "requests", "commands", *WORK, *SLOW_WORK]),
        "Kills survived": listed(soak.faults.counts, [*DAEMONS, *PARTS]),
        "Outages survived": listed(soak.faults.counts, OUTAGES),
        "Refused as retryable": listed(tally, ["execution_unavailable", "store_unavailable"]),
        "Other errors": listed(tally, ["outcome_unknown", "no_answer", "quota_exceeded",
                                       "workspace_lost"]),
        "Lost, and announced": listed(tally, ["lease_lost", "workspace_fresh", "CANCELLED",
                                              "SERVICE_SHUTDOWN", "interrupted"]),
        "Acknowledged artifacts, all intact": sum(len(each.artifacts) for each in soak.tenants),
        "Breaches": len(soak.breaches),
        "KiB before and after": ", ".join(f"{name} {memory[0][name]:,} and {memory[1][name]:,}"
                                          for name in DAEMONS.values()),
    }
    return "".join(f"\n| {name} | {value} |" for name, value in rows.items())


def settings_for_slow_steps(directory):
    return {"e2b": {"listen": f"127.0.0.1:{e2b.PORT}"},
            "policy": {**SETTINGS["policy"], "root": "allow"},
            "credentials": [credential(directory, name, SECRET + name, tenants=[name],
                                       hosts=[KEYED_HOST]) for name in NAMES]}


@pytest.fixture(params=[
    pytest.param(SHORT, id="short"),
    pytest.param(WHOLE, id="whole", marks=[pytest.mark.long, pytest.mark.once])])
def soak(request, network):
    form, postgres = request.param, shared_postgres()
    server = SmallDiskServer(form.disk_bytes, SETTINGS, ALLOCATOR, network.prefix)
    with contextlib.closing(server):
        url_file = server.directory / "database-url"
        url_file.write_text(f"{postgres.new_database()}?host={postgres.directory}")
        more = settings_for_slow_steps(server.directory) if form.slow_steps else {}
        server.configure({**SETTINGS, **more, "database": {"url_file": str(url_file)}})
        network.site.requests.clear()
        yield Soak(form, server.start(), postgres, network)


def test_soak(soak, network):
    form, server, began = soak.form, soak.server, time.monotonic()
    soak.calm()
    baseline, memory = census.holdings(server), census.memory(server)

    soak.run(plan_faults(form.faults), form.lifecycles)

    soak.calm()
    for tenant in soak.tenants:
        tenant.check_artifacts()
    print(summarize(soak, time.monotonic() - began, [memory, census.memory(server)]))
    check_commands(soak.tenants, network.site)
    await_baseline(server, baseline)
    # A sanitizer holds freed memory back, and reports leaks itself.
    if not re.search("lib[at]san", read_or_empty(f"/proc/{server.process.pid}/maps")):
        for name, kib in census.memory(server).items():
            assert kib <= memory[name] + MEMORY_SLACK_KIB, name
    assert set(+soak.faults.counts) == set(KINDS)
    assert all(any(each.tally[work] for each in soak.tenants)
               for work in WORK + SLOW_WORK * bool(form.slow_steps))
    assert not server.events("sandbox.escape_suspected")
    assert len(server.events("daemon.exited")) == sum(soak.faults.counts[kind] for kind in DAEMONS)
    assert not soak.breaches
