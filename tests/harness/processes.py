"""A run's processes, through the tools and through the attach route."""

import struct

from .upgrade import CREDIT, ERROR, REPLY, REQUEST, STDERR, STDOUT, upgrade
from .waiting import wait_for

PROTOCOL = "glovebox-process/1"
TERMINAL = {"columns": 80, "rows": 24}


class Process:
    def __init__(self, run, started):
        self.run, self.started, self.id = run, started, started["process_id"]
        self.unmatched = ""

    def tool(self, name, **arguments):
        return self.run.tool(f"process.{name}", process_id=self.id, **arguments)

    def read(self, **arguments):
        return self.tool("read", **arguments).ok()

    def write(self, text="", **arguments):
        return self.tool("write", input=text, **arguments).ok()["byte_count"]

    def signal(self, name):
        return self.tool("signal", signal=name).ok()["state"]

    def listed(self):
        return next(entry for entry in listing(self.run) if entry["process_id"] == self.id)

    def await_end(self):
        """Its entry in the list, once it has ended. This reads nothing."""
        return wait_for(lambda: (entry := self.listed())["state"] == "ended" and entry,
                        "the process to end", 90)

    def expect(self, text):
        """Reads until stdout has had `text`."""
        def seen():
            if text not in self.unmatched:
                result = self.read()
                self.unmatched += result["stdout"]
                assert result["state"] == "running" or text in self.unmatched, (self.unmatched,
                                                                                result)
            return text in self.unmatched
        wait_for(seen, repr(text))
        self.unmatched = self.unmatched.partition(text)[2]

    def finish(self):
        """The last read, with the output, changes and events of those before it."""
        reads = []
        wait_for(lambda: reads.append(self.read()) or reads[-1]["state"] == "ended", "the end", 90)
        return {**reads[-1],
                **{name: "".join(read[name] for read in reads) for name in ("stdout", "stderr")},
                **{name: [item for read in reads for item in read[name]]
                   for name in ("files_changed", "sandbox_events")}}


def start(run, script, **arguments):
    """`script` is for sh, or a whole vector."""
    command = ["sh", "-c", script] if isinstance(script, str) else script
    return Process(run, run.tool("process.start", command=command, **arguments).ok())


def listing(run):
    return run.tool("process.list").ok()["processes"]


def connect(run, headers=None):
    return upgrade(run.api, f"{run.path}/attach", PROTOCOL, headers)


class Attached:
    """An attached client. `opening` is the first REPLY, and `end` the last frame's JSON."""

    def __init__(self, run, headers=None, **request):
        self.frames = connect(run, headers)
        self.frames.send(REQUEST, request)
        kind, self.opening = next(self.frames)
        assert kind == REPLY, self.opening
        self.process = Process(run, self.opening)
        self.output, self.credit, self.end = {STDOUT: bytearray(), STDERR: bytearray()}, 0, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.frames.close()

    @property
    def stdout(self):
        return bytes(self.output[STDOUT])

    def step(self):
        kind, payload = next(self.frames)
        if kind == CREDIT:
            self.credit += struct.unpack("<I", payload)[0]
        elif kind in (REPLY, ERROR):
            self.end = payload
        else:
            self.output[kind] += payload

    def expect(self, data):
        while data not in self.output[STDOUT]:
            assert not self.end, (self.end, self.output)
            self.step()

    def finish(self):
        while not self.end:
            self.step()
        assert list(self.frames) == []
        return self.end


def check_in_short(run):
    """What every mechanism must do: pipes, a terminal and a kill, beside a command."""
    cat, sleeper = start(run, ["cat"]), start(run, "sleep 600 & wait")
    shell = start(run, "trap 'stty size' WINCH; echo up; while :; do sleep 0.1; done",
                  terminal=TERMINAL)
    assert run.sh("echo beside")["stdout"] == "beside\n"
    assert cat.write("hello\n", end=True) == 6
    assert cat.finish().items() >= {"stdout": "hello\n", "exit_code": 0}.items()
    shell.expect("up")
    shell.write(terminal={"columns": 100, "rows": 30})
    shell.expect("30 100")
    shell.write("\x03")
    assert shell.finish()["exit_code"] == 130
    assert sleeper.listed()["state"] == "running"
    assert sleeper.signal("KILL") == "ended" and sleeper.finish()["exit_code"] == 137
