"""Daemons are killed during snapshots and restores, and nothing that was acknowledged is lost.

GLOVEBOX_SOAK_SEED fixes the order of the steps, of the victims and of the delays.
"""

import http.client
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.snapshots import listed, note, stored_files, take
from harness.waiting import wait_for

SEED = os.environ.get("GLOVEBOX_SOAK_SEED", "1")
KILLS = int(os.environ.get("GLOVEBOX_SNAPSHOT_KILLS", "200"))
STEPS = ["snapshot", "suspend", "restore", "fork"]
VICTIMS = ["glovebox-worker", "glovebox-execd"]
WRITE = "head -c 4M /dev/urandom >new; (sha256sum <new; echo {0}) >sum; mv new data"
CHECK = '[ "$(sha256sum <data)" = "$(head -1 sum)" ] && tail -1 sum'


def attempt(request):
    """The reply if it is a success. A failure must be one that a kill explains."""
    try:
        reply = request()
    except (OSError, http.client.HTTPException):
        return None
    assert reply.status < 300 or reply.json["error"]["code"] in (
        "execution_unavailable", "outcome_unknown", "workspace_lost"), reply.body
    return reply.json if reply.status < 300 else None


def insist(run, script):
    def once():
        if run.show()["state"] == "suspended" and not attempt(lambda: run.post("resume")):
            return None
        return attempt(lambda: run.tool("sandbox.run_command", command=["sh", "-c", script]))
    return wait_for(once, "a command", 120)


def version(run):
    result = insist(run, CHECK)
    assert result["exit_code"] == 0, result
    return int(result["stdout"]), result


@pytest.mark.long
@pytest.mark.once
def test_kills_lose_nothing_that_was_acknowledged(start_server):
    server = start_server({"sandbox": {"pool": 0, "trial_boot": False}})
    chance, api, tally = random.Random(SEED), server.api, Counter()
    run = api.start_run(keep="files")
    insist(run, WRITE.format(0))
    began = time.monotonic()
    run.post("suspend").ok()
    seconds = dict.fromkeys(STEPS, time.monotonic() - began)
    safe, promised = 0, {}
    with ThreadPoolExecutor(1) as pool:
        for number in range(1, KILLS + 1):
            step, victim, share = chance.choice(STEPS), chance.choice(VICTIMS), chance.random()
            assert insist(run, WRITE.format(number))["exit_code"] == 0
            if step == "restore":
                run.post("resume").ok()
                safe = number
            request = {"snapshot": lambda: take(run), "suspend": lambda: run.post("suspend"),
                       "restore": lambda: run.tool("workspace.list_files"),
                       "fork": lambda: run.post("fork")}[step]
            pid, began = server.pid(victim), time.monotonic()
            pending = pool.submit(lambda: (attempt(request), time.monotonic() - began))
            time.sleep(share * 1.3 * seconds[step])
            os.kill(pid, signal.SIGKILL)
            answer, took = pending.result()
            seconds[step] = took if answer else seconds[step] * 1.05
            tally[step, bool(answer)] += 1
            if answer and step == "snapshot":
                promised[answer["snapshot_id"]] = number
            if answer and step == "suspend":
                safe = number

            wait_for(lambda: server.pids(victim) not in ([], [pid]), "the restart", 60)
            server.wait_until_ready()
            found, result = version(run)
            assert safe <= found <= number, (step, victim, result)
            assert found == number or "lost" in note(result), "a loss was not reported"
            for copy in api.request("GET", f"/v1/runs?state=active&label=forked_from={run.id}"
                                    ).ok()["runs"]:
                api.request("POST", f"/v1/runs/{copy['run_id']}/cancel", {}).ok()
            if number % 5 == 0:  # `serve` waits ever longer for a daemon that keeps dying.
                server.stop()
                server.start()
                safe = number if found == number else safe

    print(dict(tally))
    stored = {each["snapshot_id"]: each for each in listed(api, "limit=1000")}
    assert promised.keys() <= stored.keys() and any(not done for _, done in tally)
    for snapshot in stored:  # Also those whose answer was lost must be whole.
        with api.start_run(snapshot=snapshot) as copy:
            found, _ = version(copy)
            assert promised.get(snapshot, found) == found
    wait_for(lambda: stored_files(server).keys() == stored.keys(), "the leftovers to go", 120)
