"""How tenants share an executor: its budgets, its places, its boots and its last memory."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.executor import Executor, Refused, executor_cgroups, frozen
from harness.memory import Memory
from harness.server import Server
from harness.small_disk import SmallDiskServer
from harness.waiting import wait_for

MIB, GIB = 1 << 20, 1 << 30


def refusal(executor, tenant, **limits):
    with pytest.raises(Refused) as caught:
        executor.provision(tenant_id=tenant, **limits)
    return str(caught.value)


@contextlib.contextmanager
def host_of_8_gib(directory, settings, **sandbox):
    memory = Memory(directory)
    memory.report(total=8 * GIB, available=4 * GIB)
    sandbox = {"pool": 0, "trial_boot": False, "turn_seconds": 600, "reaper_interval_seconds": 600,
               "disk_overcommit": 100000, **sandbox}
    with contextlib.closing(Server({**settings, "sandbox": sandbox},
                                   prefix=memory.prefix)) as server:
        yield Executor(server.start()), memory


@pytest.fixture
def host(tmp_path):
    """Starts an executor that believes it has 8 GiB. Gives it, and its /proc/meminfo."""
    with contextlib.ExitStack() as stack:
        yield lambda auth_mode="token", **sandbox: stack.enter_context(
            host_of_8_gib(tmp_path, {"auth_mode": auth_mode}, **sandbox))


def test_a_tenant_leaves_part_of_the_memory_budget_to_others(host):
    executor, _ = host(memory_overcommit=4, ceilings={"memory_bytes": 32 * GIB})
    message = refusal(executor, "greedy", memory_bytes=32 * GIB)
    assert "execution_rejected" in message and "tenant_reserve_percent" in message
    executor.provision(tenant_id="greedy", memory_bytes=16 * GIB)
    message = refusal(executor, "greedy", memory_bytes=16 * GIB)
    assert "execution_unavailable" in message and "tenant_reserve_percent" in message
    executor.provision(tenant_id="greedy", memory_bytes=12 * GIB)
    assert "tenant_reserve_percent" in refusal(executor, "greedy")
    executor.provision(tenant_id="quiet")
    assert "tenant_reserve_percent" in refusal(executor, "quiet")
    executor.provision(tenant_id="third")
    assert "promised all the memory" in refusal(executor, "fourth")


def test_a_tenant_leaves_part_of_the_disk_budget_to_others():
    sandbox = {"pool": 0, "disk_overcommit": 1, "limits": {"workspace_bytes": 16 * MIB},
               "min_free_disk_bytes": 16 * MIB}
    settings = {"auth_mode": "token", "sandbox": sandbox}
    with contextlib.closing(SmallDiskServer(256 * MIB, settings)) as server:
        disk = os.statvfs(server.start().state_dir)
        message = refusal(Executor(server), "greedy", workspace_bytes=disk.f_blocks * disk.f_frsize)
    assert "sandbox.disk_overcommit, less sandbox.tenant_reserve_percent" in message


@pytest.mark.parametrize("settings", [{"auth_mode": "dev"}, {"tenant_reserve_percent": 0}],
                         ids=["without tokens", "when told"])
def test_a_host_for_one_tenant_gives_it_the_whole_budget(host, settings):
    executor, _ = host(memory_overcommit=2, **settings)
    executor.provision(memory_bytes=16 * GIB)
    assert executor.ask("status")["has_room"] is False


def test_a_full_host_gives_its_places_in_turn(host):
    executor, _ = host(max_sandboxes=1)
    held = executor.provision(tenant_id="greedy")
    for tenant in ("first", "greedy", "last", "greedy", "first"):
        assert "all 1 sandboxes (sandbox.max_sandboxes)" in refusal(executor, tenant)
    line = ["first", "greedy", "last"]
    for _ in range(4):
        executor.ask("destroy", handle=held)
        for tenant in reversed(line[1:]):
            message = refusal(executor, tenant)
            assert "execution_unavailable" in message and "another tenant's turn" in message
        held = executor.provision(tenant_id=line[0])
        refusal(executor, line[0])
        line.append(line.pop(0))


def test_a_turn_that_is_not_taken_lapses(host):
    executor, _ = host(max_sandboxes=1, turn_seconds=1)
    held = executor.provision(tenant_id="stays")
    refusal(executor, "leaves")
    executor.ask("destroy", handle=held)

    def admitted():
        with contextlib.suppress(Refused):
            return executor.provision(tenant_id="stays")
    assert wait_for(admitted, "the turn to lapse")["tenant_id"] == "stays"


def test_a_large_wish_holds_back_only_a_larger_holder(host):
    executor, _ = host(memory_overcommit=2, tenant_reserve_percent=0)
    executor.provision(tenant_id="greedy", memory_bytes=10 * GIB)
    freed = executor.provision(tenant_id="greedy", memory_bytes=3 * GIB)
    refusal(executor, "large", memory_bytes=5 * GIB)
    assert "another tenant's turn" in refusal(executor, "greedy", memory_bytes=GIB)
    executor.provision(tenant_id="small", memory_bytes=GIB)
    executor.ask("destroy", handle=freed)
    executor.provision(tenant_id="large", memory_bytes=5 * GIB)


def weights(executor):
    files = [file for root in executor_cgroups(executor.server)
             for name in ("cpu.weight", "cpu.shares") for file in root.glob(f"*/{name}")]
    return sorted(int(file.read_text()) for file in {file.resolve() for file in files})


def test_a_tenants_many_boots_queue_and_yield_and_anothers_one_does_neither(host):
    executor, _ = host(max_boots=2, start_budget_seconds=60)
    executor.provision(tenant_id="quiet")
    (usual,) = weights(executor)
    with ThreadPoolExecutor(6) as threads:
        with frozen(executor.server):
            starts = [threads.submit(executor.provision, tenant_id="greedy") for _ in range(5)]
            # A boot that is about to begin counts as queued too.
            wait_for(lambda: len(weights(executor)) == 3, "two boots to begin")
            wait_for(lambda: executor.ask("status")["queued"] == 3, "three boots to queue")
            starts.append(threads.submit(executor.provision, tenant_id="quiet"))
            wait_for(lambda: weights(executor) == [usual // 8, usual, usual, usual],
                     "a boot that yields, each tenant's first, and the running sandbox")
            wait_for(lambda: executor.ask("status")["queued"] == 3, "the others to stay queued")
        assert len({start.result()["environment_id"] for start in starts}) == 6
    assert weights(executor) == [usual] * 7


def test_a_boot_that_is_ended_in_the_queue_leaves_nothing(host):
    executor, _ = host(max_boots=1, start_budget_seconds=60)
    with ThreadPoolExecutor(3) as threads:
        with frozen(executor.server):
            first = threads.submit(executor.provision)
            wait_for(lambda: weights(executor), "the first boot")
            stale = threads.submit(executor.provision, run_id="run")
            wait_for(lambda: executor.ask("status")["queued"], "a boot to queue")
            resumed = threads.submit(executor.provision, run_id="run", lease_epoch=2)
            assert stale.exception().code == "lease_lost"
        assert first.result() and resumed.result()
    assert len(weights(executor)) == len(executor.sandboxes()) == 2


def test_a_shortage_falls_on_the_tenant_that_holds_the_most(host):
    executor, memory = host()
    for tenant, size in ("greedy", 80), ("greedy", 80), ("quiet", 110):
        with executor.start(executor.provision(tenant_id=tenant),
                            "fallocate", "-l", f"{size}M", "/dev/shm/x") as command:
            assert command.reply()["exit_code"] == 0
    memory.report(total=8 * GIB, available=60 * MIB)
    evictions = wait_for(lambda: executor.server.events("sandbox.evicted"), "an eviction")
    assert evictions[0]["tenant"] == "greedy"
