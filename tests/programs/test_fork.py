"""Python with 100 MiB of state, Redis and tmux go on in each of eight forks."""

import contextlib

import pytest

from harness.api import output
from harness.processes import Process, start
from harness.snapshots import fork
from harness.waiting import wait_for

HOLDER = """
import hashlib, os, sys
state = bytearray(os.urandom(100 << 20))
notes = []
for line in sys.stdin:
    notes.append(line.strip())
    print(hashlib.sha256(state).hexdigest(), *notes, "end", flush=True)
"""
SERVERS = """set -e
redis-server --daemonize yes --save '' >/dev/null
until [ "$(redis-cli ping)" = PONG ]; do sleep 0.05; done
tmux new-session -d bash
"""


def note(run, holder, word):
    """Tells each of the three, and a file."""
    holder.write(word + "\n")
    output(run.sh(f"redis-cli rpush notes {word} && echo {word} >> notes && "
                  f"tmux send-keys 'notes=\"$notes {word}\"; echo $notes > shell' Enter"))


def answer(holder):
    def line():
        holder.unmatched += holder.read()["stdout"]
        return holder.unmatched.endswith("end\n")
    wait_for(line, "Python's answer", 120)
    words, holder.unmatched = holder.unmatched.split()[:-1], ""
    return words


@pytest.mark.long
@pytest.mark.once
def test_eight_forks_go_on_from_the_same_point(server):
    with contextlib.ExitStack() as stack:
        parent = stack.enter_context(server.api.start_run(image="programs"))
        output(parent.sh(SERVERS))
        first = start(parent, ["python3", "-c", HOLDER])
        note(parent, first, "shared")
        digest, _ = answer(first)
        runs = [parent, *map(stack.enter_context, fork(parent, count=8, memory=True))]
        holders = [Process(run, first.started) for run in runs]
        assert len(runs) == 9
        for number, (run, holder) in enumerate(zip(runs, holders)):
            note(run, holder, f"own{number}")
        for number, (run, holder) in enumerate(zip(runs, holders)):
            notes = ["shared", f"own{number}"]
            assert answer(holder) == [digest, *notes]
            assert output(run.sh("redis-cli lrange notes 0 -1; cat notes")).split() == notes * 2
            wait_for(lambda: run.sh("cat shell")["stdout"].split() == notes, "the shell", 60)
