"""The faults, and the record of when each was in effect."""

import contextlib
import math
import os
import re
import select
import signal
import time
from collections import Counter

from harness.server import descendants
from harness.waiting import wait_for

# `serve` waits twice as long before each restart of a daemon, until one has lived for a minute.
BACKOFF_MAX_MS, STEADY_SECONDS = 1600, 61
DAEMONS = {"worker": "glovebox-worker", "executor": "glovebox-execd",
           "ingress": "glovebox-ingress"}
PARTS = {"keeper": "glovebox-keeper", "proxy": "glovebox-proxy", "anchor": "glovebox-anchor",
         "kernel": "runsc-sandbox"}
OUTAGES = ["database stop", "database crash", "full disk", "growing sandbox"]
KINDS = [*DAEMONS, *PARTS, *OUTAGES]


def is_reaped(process):
    """Asks by descriptor, since a daemon's successor can get the same id."""
    try:
        signal.pidfd_send_signal(process.fileno(), 0)
    except ProcessLookupError:
        return True
    return False


class Faults:
    def __init__(self, server, postgres, random, grow):
        self.server, self.postgres, self.random, self.grow = server, postgres, random, grow
        self.periods, self.counts = [], Counter()
        self.victims = []  # a descriptor of each process that the present fault has killed
        self.killed_at = dict.fromkeys(DAEMONS, -math.inf)

    def since(self, moment):
        """The kinds that have been in effect at any time from then on."""
        return {kind for kind, end in list(self.periods) if end >= moment}

    def inject(self, kind, meanwhile=None):
        """Returns once the server has recovered. `meanwhile` is a kill during an outage."""
        kinds = [each for each in (kind, meanwhile) if each and self.is_due(each)]
        periods = [[each, math.inf] for each in kinds]
        self.periods += periods
        with contextlib.ExitStack() as outage:
            for each in kinds:
                self.start(each, outage)
        self.server.wait_until_ready()
        self.await_victims()
        if "ingress" in kinds:
            wait_for(lambda: self.server.log_file.read_bytes().count(b'"ingress.started"')
                     > self.counts["ingress"], "the ingress", 60)
        for period in periods:
            period[1] = time.monotonic()
            if period[0] in DAEMONS:
                self.killed_at[period[0]] = period[1]

    def await_victims(self):
        """Under cgroup v1, a frozen sandbox dies only when it is thawed. If it is in the pool, that
        is after some later run has been given it."""
        while self.victims:
            with self.victims.pop() as process:
                assert select.select([process], [], [], 120)[0], "a killed process lives on"

    def is_due(self, kind):
        """Keeps the waits before restarts short, since no work is done during them."""
        if kind not in DAEMONS or time.monotonic() > self.killed_at[kind] + STEADY_SECONDS:
            return True
        waits = re.findall(rb'"%s".*"restart_in_ms": ?(\d+)' % DAEMONS[kind].encode(),
                           self.server.log_file.read_bytes())
        return int(waits[-1]) < BACKOFF_MAX_MS

    def start(self, kind, outage):
        pause = self.random.uniform(0.1, 0.8)
        if kind in PARTS and self.is_outage():
            self.counts[kind] += self.kill(PARTS[kind])
            return
        if kind in DAEMONS or kind in PARTS:
            wait_for(lambda: self.kill({**DAEMONS, **PARTS}[kind]), f"a {kind} to kill", 120)
        elif kind == "growing sandbox":
            self.grow()
        elif kind == "full disk":
            outage.callback(self.keep_full, outage.enter_context(self.server.filled()), pause)
        else:
            self.postgres.stop(signal.SIGQUIT if kind == "database crash" else signal.SIGINT)
            outage.callback(self.postgres.start)
            outage.callback(time.sleep, pause)
        self.counts[kind] += 1

    def is_outage(self):
        """No sandbox starts during one, so there may be none to kill."""
        return bool(self.since(math.inf) & set(OUTAGES))

    @staticmethod
    def keep_full(take, seconds):
        for _ in range(int(seconds / 0.02)):
            take()
            time.sleep(0.02)

    def kill(self, program):
        """Through a descriptor, which cannot come to mean another process than the server's."""
        candidates = self.server.pids(program)
        if program in DAEMONS.values():
            # The first is the daemon. Its children bear its name until they start a program.
            del candidates[1:]
        if not candidates:
            return False
        pid = self.random.choice(candidates)
        try:
            with open(os.pidfd_open(pid), "rb") as process:
                if pid not in descendants(self.server.process.pid):
                    return False
                signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                self.victims.append(open(os.dup(process.fileno()), "rb"))
                if program in DAEMONS.values():
                    wait_for(lambda: is_reaped(process), f"the end of {program}")
        except ProcessLookupError:
            return False
        return True
