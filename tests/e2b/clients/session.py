"""What a user of the Python clients does. The tests run it with each release."""

import time
import urllib.request

import e2b
from e2b_code_interpreter import Sandbox


def failure(kind, action, *arguments, **options):
    try:
        action(*arguments, **options)
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


box = Sandbox.create(metadata={"a b": "c&d"}, envs={"GIVEN": "yes"})
box.commands.run("useradd -m ann", user="root")
assert box.commands.run("echo $GIVEN; pwd", user="ann").stdout == "yes\n/home/ann\n"
assert "oops" in failure(e2b.CommandExitException, box.commands.run, "echo oops >&2; exit 3")
failure(e2b.TimeoutException, box.commands.run, "sleep 600", timeout=1)
failure(e2b.InvalidArgumentException, box.commands.run, "true", cwd="/absent")
cat = box.commands.run("cat", background=True, stdin=True, timeout=0)
box.commands.send_stdin(cat.pid, "typed")
assert cat.pid in [process.pid for process in box.commands.list()]
cat.close_stdin()
assert cat.wait().stdout == "typed" and not box.commands.kill(cat.pid)

written = box.files.write_files([{"path": 'a "b".txt', "data": "one"},
                                 {"path": "/new/empty", "data": b""}], user="ann")
assert [each.path for each in written] == ['/home/ann/a "b".txt', "/new/empty"]
assert [(each.name, each.owner, each.size) for each in box.files.list("/new")] == [
    ("empty", "ann", 0)]
watch = box.files.watch_dir("/new")
box.files.write("/new/zipped", "z" * 300000, gzip=True)
while "zipped" not in [event.name for event in watch.get_new_events()]:
    time.sleep(0.05)
watch.stop()
box.files.rename("/new/zipped", "/other/place")
assert urllib.request.urlopen(box.download_url("/other/place")).read() == b"z" * 300000
assert box.files.make_dir("/d") and not box.files.make_dir("/d") and not box.files.exists("/e")

cell = box.run_code("x = 'é' * 70000; print('out'); x")
assert (cell.logs.stdout[0][:3], cell.text) == ("out", "é" * 70000)
# A line comes whole, unless a busy machine delays its end. One that has no end still comes.
WORDS = "import time\nprint('a', end=' ')\ntime.sleep(0.01)\nprint('b')"
assert any(box.run_code(WORDS).logs.stdout == ["a b\n"] for _ in range(20))
WAITS = "import os\nprint('é' * 5000, end='')\nwhile not os.path.exists('/go'): time.sleep(0.05)\n"
cell = box.run_code(WAITS + "print('!')", on_stdout=lambda _: box.files.write("/go", ""))
assert "".join(cell.logs.stdout) == "é" * 5000 + "!\n"
assert box.run_code("1 / 0").error.name == "ZeroDivisionError"
context = box.create_code_context(cwd="/d")
assert box.run_code("import os; os.getcwd()", context=context).text == "/d"
box.remove_code_context(context)
assert context.id not in [each.id for each in box.list_code_contexts()]

assert box.get_metrics()[0].mem_used > 0
query = e2b.SandboxQuery(metadata={"a b": "c&d"})
assert [each.sandbox_id for each in Sandbox.list(query).next_items()] == [box.sandbox_id]
box.pause()
assert not box.is_running() and Sandbox.get_info(box.sandbox_id).state == "paused"
assert Sandbox.connect(box.sandbox_id).run_code("len(x)").text == "70000"
assert box.kill() and not box.kill()
