"""Runs and leases, as far as they need no real sandbox."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.tenants import FAKE, edit_database
from harness.waiting import wait_for


@pytest.fixture
def fake(start_server):
    return start_server(FAKE)


def listed(api, query=""):
    return [run["run_id"] for run in api.request("GET", f"/v1/runs?{query}").ok()["runs"]]


def test_a_sandbox_is_made_at_the_first_call_and_only_once(fake):
    run = fake.api.start_run()
    assert (run.created["state"], run.created["lease_epoch"]) == ("active", 1)
    assert not run.show()["has_sandbox"]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: run.put(f"f{n}", b"x").ok(), range(8)))
    assert run.show()["has_sandbox"]
    assert len(run.tool("workspace.list_files").ok()["entries"]) == 8


def test_resume_gives_a_new_epoch_and_an_empty_workspace(fake):
    run = fake.api.start_run()
    run.put("kept", b"x").ok()
    suspended = run.post("suspend").ok()
    assert (suspended["state"], suspended["has_sandbox"]) == ("suspended", False)
    assert "resume" in run.get("kept").error(409, "run_not_active")
    assert run.post("resume").ok()["lease_epoch"] == 2
    assert run.command("true")["workspace_fresh"]
    assert not run.command("true")["workspace_fresh"]
    run.get("kept").error(404, "not_found")


def test_a_stale_epoch_is_fenced_on_every_route(fake):
    run = fake.api.start_run()
    assert run.post("resume").ok()["lease_epoch"] == 2
    stale = {"Glovebox-Lease-Epoch": "1"}
    for action in ("heartbeat", "suspend", "resume", "finish", "cancel", "interrupt",
                   "tools/workspace.list_files"):
        run.post(action, headers=stale).error(409, "lease_lost")
    for method, path in (("PUT", "files/a"), ("GET", "files/a"), ("PUT", "stdin")):
        fake.api.request(method, f"{run.path}/{path}", None, stale).error(409, "lease_lost")
    run.post("heartbeat", headers={"Glovebox-Lease-Epoch": "two"}).error(400, "bad_request")
    assert run.post("heartbeat", headers={"Glovebox-Lease-Epoch": "2"}).ok()["state"] == "active"


def test_of_racing_resumes_from_one_epoch_only_one_wins(fake):
    run = fake.api.start_run()
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: run.post("resume", headers={"Glovebox-Lease-Epoch": "1"}),
                           range(8))
    assert sorted(reply.status for reply in replies) == [200] + [409] * 7
    assert (run.show()["state"], run.show()["lease_epoch"]) == ("active", 2)


@pytest.mark.parametrize("action, state", [("finish", "finished"), ("cancel", "cancelled")])
def test_an_ended_run_stays_ended(fake, action, state):
    run = fake.api.start_run()
    for again in (action, action, "cancel"):
        assert run.post(again).ok()["state"] == state
    for refused in ("resume", "suspend", "heartbeat", "tools/workspace.list_files"):
        assert state in run.post(refused).error(409, "run_not_active")


def test_an_idle_lease_lapses_and_a_call_in_flight_keeps_one(fake):
    busy = fake.api.start_run(lease_seconds=2)
    upload = fake.api.send("PUT", f"{busy.path}/files/slow", None, {"Content-Length": "1"})
    wait_for(lambda: busy.show()["has_sandbox"], "the upload to start")
    idle = fake.api.start_run(lease_seconds=2)
    wait_for(lambda: idle.show()["state"] == "suspended", "the lease to lapse")
    assert "lapsed" in idle.post("heartbeat").error(409, "lease_lost")
    assert busy.show()["state"] == "active"
    upload.send(b"x")
    assert upload.getresponse().status == 200
    upload.close()
    assert idle.post("resume").ok()["lease_epoch"] == 2


def test_a_heartbeat_moves_the_lease_on(fake):
    run = fake.api.start_run()
    wait_for(lambda: run.post("heartbeat").ok()["lease_expires_at"]
             > run.created["lease_expires_at"], "a later expiry")


def test_no_command_starts_near_the_deadline_and_the_run_then_expires(fake):
    near = fake.api.start_run(deadline_seconds=5)
    refusal = near.tool("sandbox.run_command", command=["true"])
    assert "less than 5 s" in refusal.error(422, "execution_rejected")
    assert not near.show()["has_sandbox"]
    over = fake.api.start_run(deadline_seconds=1)
    wait_for(lambda: over.show()["state"] == "expired", "the run to expire")
    over.post("resume").error(409, "run_not_active")


def test_limits_go_up_to_the_ceilings(fake):
    limits = fake.api.start_run(limits={"wall_clock_seconds": 1800}).created["limits"]
    assert (limits["wall_clock_seconds"], limits["pids_max"]) == (1800, 512)
    for name, value in (("wall_clock_seconds", 1801), ("memory_bytes", 0)):
        reply = fake.api.request("POST", "/v1/runs", {"limits": {name: value}})
        assert name in reply.error(422, "execution_rejected")


def test_runs_are_filtered_and_paged(fake):
    runs = [fake.api.start_run(labels={"job": "a=é '%", "n": str(n)}) for n in range(5)]
    other = fake.api.start_run(labels={"job": "b"})
    runs[0].post("finish").ok()
    job = "label=job%3Da%3D%C3%A9+'%25"
    assert set(listed(fake.api, job)) == {run.id for run in runs}
    assert listed(fake.api, f"{job}&label=n=3") == [runs[3].id]
    assert listed(fake.api, "state=finished,expired") == [runs[0].id]
    seen, cursor = [], ""
    while cursor is not None:
        page = fake.api.request("GET", f"/v1/runs?limit=2&cursor={cursor}").ok()
        seen.append([run["run_id"] for run in page["runs"]])
        cursor = page["next_cursor"]
    assert [len(page) for page in seen] == [2, 2, 2]
    assert sum(seen, []) == sorted((run.id for run in [*runs, other]), reverse=True)


def test_drain_refuses_new_leases_and_lets_runs_finish(fake):
    run, paused = fake.api.start_run(), fake.api.start_run()
    paused.post("suspend").ok()
    status = fake.api.request("POST", "/v1/drain").ok()
    assert status == {"draining": True, "active_runs": 1, "executor": None}
    for refusal in (fake.api.request("POST", "/v1/runs"), paused.post("resume"),
                    fake.api.request("GET", "/readyz")):
        assert "draining" in refusal.error(503, "execution_unavailable")
        assert refusal.headers["Retry-After"] and refusal.json["error"]["retryable"]
    run.put("still", b"served").ok()
    run.post("finish").ok()
    assert fake.cli("drain").returncode == 0
    assert not fake.api.request("POST", "/v1/drain", {"draining": False}).ok()["draining"]
    paused.post("resume").ok()


def test_a_restart_lapses_the_leases_of_a_killed_worker(fake):
    run = fake.api.start_run()
    upload = fake.api.send("PUT", f"{run.path}/files/cut", None, {"Content-Length": "1"})
    wait_for(lambda: run.show()["has_sandbox"], "the upload to start")
    os.kill(fake.pid("glovebox-worker"), signal.SIGKILL)
    upload.close()
    wait_for(lambda: len(fake.events("worker.started")) == 2, "a new worker")
    run.get("cut").error(409, "lease_lost")
    call = fake.api.request("GET", "/v1/audit").ok()["calls"][-1]
    assert (call["arguments"], call["outcome"]) == ({"path": "cut"}, None)
    assert run.post("resume").ok()["lease_epoch"] == 2


def test_old_records_are_swept_and_recent_ones_kept(fake):
    old, forgotten, recent = (fake.api.start_run(labels={"a": "b"}) for _ in range(3))
    for run, action in ((old, "finish"), (forgotten, "suspend"), (recent, "finish")):
        run.command("true")
        run.post(action).ok()
    fake.stop()
    day = 24 * 3600 * 1000
    for run, days in ((old, 91), (forgotten, 8), (recent, 89)):
        edit_database(fake, f"""
            UPDATE runs SET state_changed_at = state_changed_at - {days * day}
                WHERE run_id = '{run.id}';
            UPDATE audit SET started_at = started_at - {days * day} WHERE run_id = '{run.id}';""")
    fake.start()
    wait_for(lambda: old.id not in listed(fake.api), "the sweep")
    assert set(listed(fake.api, "label=a=b")) == {forgotten.id, recent.id}
    assert forgotten.show()["state"] == "expired"
    calls = fake.api.request("GET", "/v1/audit").ok()["calls"]
    assert {call["run_id"] for call in calls} == {forgotten.id, recent.id}
