"""What a greedy tenant does. It runs in a process of its own, so that its threads never hold the
interpreter's lock against the client that is being timed."""

import contextlib
import json
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.synchronize import Event
from pathlib import Path

from .api import Client
from .stage import MIB, PATIENCE_SECONDS, Failure, Refusal, expect

LARGEST = {"cpu_millicores": 8000, "memory_bytes": 16 << 30, "pids_max": 4096,
           "workspace_bytes": 64 << 30, "inodes_max": 1000000}
CONTROL_CHARACTERS = json.dumps({"command": ["true", "\x01" * 60000]}).encode()


def create_runs(client: Client, stop: Event) -> None:
    """They expire, so that the cap on runs does not spare the server the later work."""
    while not stop.is_set():
        client.new_run(deadline_seconds=5)


def list_runs(client: Client, stop: Event) -> None:
    while not stop.is_set():
        client.open("GET", "/v1/runs?label=env=prod&label=job=none").read()


def send_refused_calls(client: Client, stop: Event) -> None:
    run = client.new_run()
    run.finish()
    while not stop.is_set():
        with contextlib.suppress(Refusal):
            client.open("POST", f"{run.path}/tools/sandbox.run_command", CONTROL_CHARACTERS)
            raise Failure("a finished run took a call")


def leave_page_unread(client: Client, stop: Event) -> None:
    with contextlib.closing(client.open("GET", "/v1/audit?limit=1000")):
        stop.wait()


def upload_slowly(client: Client, stop: Event) -> None:
    client.putrequest("POST", "/v1/artifacts?filename=slow")
    client.putheader("Authorization", f"Bearer {client.token}")
    client.putheader("Content-Length", str(8 * MIB))
    client.endheaders()
    while not stop.wait(0.1):
        client.send(bytes(1024))


def boot_sandboxes(client: Client, stop: Event) -> None:
    while not stop.is_set():
        run = client.new_run()
        try:
            run.true(fresh=True)
        finally:
            run.finish()


def hold_largest_limits(client: Client, stop: Event) -> None:
    run = client.new_run(limits=LARGEST)
    try:
        run.true(fresh=True)
        stop.wait()
    finally:
        run.finish()


@dataclass(frozen=True)
class Habit:
    name: str
    work: Callable[[Client, Event], None]
    clients: int  # for each hundred of the row's size


HABITS = [
    Habit("creating runs", create_runs, 16),
    Habit("listing", list_runs, 100),
    Habit("refused calls", send_refused_calls, 8),
    Habit("unread pages", leave_page_unread, 25),
    Habit("slow uploads", upload_slowly, 100),
    Habit("booting", boot_sandboxes, 16),
    Habit("largest limits", hold_largest_limits, 8),
]


def persist(habit: Habit, client: Client, stop: Event) -> None:
    """It ignores Retry-After. Any refusal but one for a limit means that the habit is broken."""
    while not stop.is_set():
        try:
            habit.work(client, stop)
        except Refusal as refusal:
            if refusal.status not in (413, 422, 429, 503, 507):
                raise
        except ConnectionError:
            pass
        client.close()


def crowd(habit: Habit, address: Path, token: str, size: int, started: Event, stop: Event) -> None:
    count = max(1, size * habit.clients // 100)
    with ThreadPoolExecutor(count) as threads:
        ends = [threads.submit(persist, habit, Client(address, token), stop) for _ in range(count)]
        started.set()
    for end in ends:
        end.result()


@contextlib.contextmanager
def indulging(habit: Habit, client: Client, size: int) -> Iterator[None]:
    context = multiprocessing.get_context("fork")
    started, stop = context.Event(), context.Event()
    process = context.Process(target=crowd,
                              args=(habit, client.address, client.token, size, started, stop))
    process.start()
    try:
        started.wait(PATIENCE_SECONDS)
        yield
    finally:
        stop.set()
        process.join()
    expect(process.exitcode, 0, f"the exit code of the tenant that was {habit.name}")
