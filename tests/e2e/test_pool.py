"""The pool follows what tenants use, within its budget, and gives way to runs."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.executor import Executor, Refused, executor_cgroups
from harness.images import Images, busybox, entry
from harness.memory import Memory
from harness.server import Server
from harness.waiting import wait_for

MIB = 1 << 20
# A reserved sandbox that passes the start budget is not booted again.
SANDBOX = {"pool": 1, "trial_boot": False, "start_budget_seconds": 60}


class Pool(Executor):
    def settles(self, condition, what):
        """Waits until none is booting or on its way out, and the ready ones meet the condition."""
        def is_settled():
            status = self.ask("status")
            present = {each.name for each in executor_cgroups(self.server)[0].iterdir()
                       if each.is_dir()}
            waiting = present - {row["environment_id"] for row in status["sandboxes"]}
            return status["pooled"] == len(waiting) and condition(waiting) and [waiting]
        return wait_for(is_settled, what)[0]

    def holds(self, count):
        return self.settles(lambda waiting: len(waiting) == count, f"a pool of {count}")

    def use(self, **changes):
        """Where a sandbox came from."""
        handle = self.provision(**changes)
        self.ask("destroy", handle=handle)
        return self.origin(handle["run_id"])

    def origin(self, run_id):
        (event,) = wait_for(lambda: [event for event in self.server.events("sandbox.provisioned")
                                     if event["run"] == run_id], "the record")
        return event["from"]


@pytest.fixture
def start_pool(start_server):
    def start(prefix=(), **settings):
        pool = Pool(start_server({"sandbox": {**SANDBOX, **settings}, "policy": {"root": "allow"}},
                                 prefix=prefix))
        pool.holds(1)
        return pool
    return start


def test_other_limits_and_root_are_ready_once_their_tenant_has_used_them(start_pool):
    pool = start_pool()
    api, limits = pool.server.api, {"workspace_bytes": 64 * MIB}
    for origin in "boot", "pool":
        with api.start_run(root=True, limits=limits) as run:
            result = run.sh("ls /mark; touch /mark; id -u; df -m --output=avail . | tail -1")
            user, room = result["stdout"].split()
            assert user == "0" and int(room) <= 64
            assert result["workspace_fresh"] and result["files_changed"] == []
            assert pool.origin(run.id) == origin
        pool.holds(2)
    metrics = api.request("GET", "/metrics").body.decode().splitlines()
    assert {"glovebox_pool_hits_total 1", "glovebox_pool_misses_total 1",
            "glovebox_sandboxes_pooled 2"} <= set(metrics)
    tenant = run.show()["tenant_id"]
    assert pool.use(tenant_id=tenant, **limits) == "boot"
    assert pool.use(tenant_id=f"not-{tenant}", root=True, **limits) == "boot"


@pytest.mark.long
def test_the_time_limit_is_the_runs_own_whatever_was_booted(start_pool):
    pool = start_pool()
    with pool.server.api.start_run(limits={"wall_clock_seconds": 1}) as run:
        assert run.command("sleep", "100")["killed_by"] == "TIMEOUT"
        assert pool.origin(run.id) == "pool"


def test_no_sandbox_is_handed_out_twice(start_pool):
    pool = start_pool()
    pool.use(pids_max=100)
    waiting = pool.holds(2)
    with ThreadPoolExecutor(4) as threads:
        handles = list(threads.map(lambda most: pool.provision(pids_max=most), [100, 512] * 2))
    given = {handle["environment_id"] for handle in handles}
    assert len(given) == 4 and waiting < given


def test_the_tenant_with_the_most_gives_way_and_runs_come_first(start_pool):
    pool = start_pool(max_sandboxes=5)
    pool.use(tenant_id="modest", pids_max=100)
    modest = waiting = pool.holds(2)
    for most in range(101, 106):
        pool.use(tenant_id="greedy", pids_max=most)
        # A refill that begins before that run has ended displaces one more, so the count varies.
        waiting = pool.settles(lambda now: now - waiting, "the refill")
        assert modest < waiting and len(waiting) <= 5
    for _ in range(2):
        pool.provision(tenant_id="greedy", pids_max=200)
    assert pool.use(tenant_id="modest", pids_max=100) == "pool"
    for _ in range(3):
        pool.provision(pids_max=300)
    with pytest.raises(Refused, match="max_sandboxes"):
        pool.provision()
    pool.holds(0)


@pytest.mark.long
def test_the_budget_holds(start_pool):
    pool = start_pool(pool_memory_bytes=80 * MIB)
    for most in range(100, 110):
        pool.use(pids_max=most)
        wait_for(lambda: pool.ask("status")["pool_bytes"], "the pool")
    wait_for(lambda: (status := pool.ask("status"))["pool_discarded"]
             and status["pool_bytes"] <= 80 * MIB, "the budget")


@pytest.mark.long
def test_a_tenant_that_finds_the_standing_part_drained_gets_its_own(start_pool):
    pool = start_pool()

    def has_its_own():
        taken = [pool.provision(tenant_id=tenant) for tenant in ("greedy", "modest")]
        for handle in taken:
            pool.ask("destroy", handle=handle)
        return pool.ask("status")["pool_bytes"]
    wait_for(has_its_own, "a sandbox of its own")


@pytest.mark.long
def test_what_nobody_uses_lapses(start_pool):
    pool = start_pool(pool_idle_seconds=1)
    pool.use(pids_max=100)
    wait_for(lambda: pool.ask("status")["pool_discarded"], "the lapse")
    pool.holds(1)


@pytest.mark.long
def test_a_shortage_of_memory_empties_the_pool(start_pool, tmp_path):
    memory = Memory(tmp_path)
    memory.report(total=8192 * MIB, available=4096 * MIB)
    pool = start_pool(prefix=memory.prefix)
    memory.report(total=8192 * MIB, available=100 * MIB)
    with pytest.raises(Refused, match="min_free_memory_bytes"):
        pool.provision()
    assert pool.ask("status")["pooled"] == 0

    memory.report(total=8192 * MIB, available=4096 * MIB)
    pool.provision(pids_max=100)
    pool.holds(2)
    memory.report(total=8192 * MIB, available=60 * MIB)
    pool.holds(0)


def test_an_image_that_is_replaced_or_removed_leaves_the_pool(tmp_path):
    images = Images(tmp_path)

    def install(name, text):
        images.add(images.layout([*busybox(), entry("version", text)]).path, name=name)

    def version(**settings):
        with server.api.start_run(**settings) as run:
            return run.sh("read v </version; echo $v")["stdout"], pool.origin(run.id)
    install("base", b"b1")
    install("other", b"o1")
    settings = {"sandbox": {**SANDBOX, "image_dir": str(images.path)}}
    with contextlib.closing(Server(settings)) as server:
        pool = Pool(server.start())
        assert version(image="other") == ("o1\n", "boot")
        old = pool.holds(2)
        install("other", b"o2")
        install("base", b"b2")
        wait_for(lambda: pool.ask("status")["pool_discarded"] == 2, "the old sandboxes to go")
        assert not old & pool.holds(1)
        assert (version(), version(image="other")) == (("b2\n", "pool"), ("o2\n", "boot"))
        pool.holds(2)
        with server.api.start_run(image="other") as run:
            run.sh(":")
            assert pool.origin(run.id) == "pool"
            assert b"in use" in images.image("rm", "other").stderr
        pool.holds(2)
        wait_for(lambda: images.image("rm", "other").returncode == 0, "the run's sandbox to go")
        pool.holds(1)
        assert "other" not in os.listdir(images.path)
