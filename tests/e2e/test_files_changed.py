"""Files and their changes, as a caller of the HTTP API sees them on gVisor."""

import json
import os

import pytest

from harness.storage import sha256
from harness.waiting import wait_for

MAPPER = """
import mmap, os, time
with open("mapped", "r+b") as file:
    mapping = mmap.mmap(file.fileno(), 0)
for step in range(3):
    while not os.path.exists(f"/tmp/go{step}"):
        time.sleep(0.01)
    mapping[0] = ord("1") + step
    open(f"/tmp/done{step}", "w").close()
"""

# It stays in the background, so that its mappings outlive each command. A line on the FIFO asks for
# a batch of operations, and the answer is a full rehash.
SHUFFLER = """
import contextlib, ctypes, hashlib, json, mmap, os, random, sys
pick = random.Random(int(sys.argv[1]))
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
mappings = []

def name():
    return "/".join(pick.choices("abc", k=pick.randint(1, 3)))

def write(path, flags=os.O_CREAT):
    with open(os.open(path, os.O_WRONLY | flags, 0o644), "wb") as file:
        file.write(bytes([pick.randrange(3)]))

def write_and_restore_times(path):
    before = os.stat(path)
    write(path, 0)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

def keep_mapped(path):  # Python's own mmap would keep a descriptor too.
    with open(path, "r+b") as file:
        mappings.append(libc.mmap(None, 1, 3, mmap.MAP_SHARED, file.fileno(), ctypes.c_long(0)))
    if len(mappings) > 3:
        libc.munmap(ctypes.c_void_p(mappings.pop(0)), 1)

def write_mapped(_):
    if mappings:
        ctypes.memset(pick.choice(mappings), pick.randrange(256), 1)

def rehash():
    paths = [f"{top}/{each}" for top, _, files in os.walk(".") for each in files]
    return {path[2:]: hashlib.sha256(open(path, "rb").read()).hexdigest()
            for path in paths if not os.path.islink(path)}

OPERATIONS = [write, write, write_and_restore_times, keep_mapped, write_mapped, os.mkdir, os.mkdir,
              os.remove, os.rmdir, lambda path: os.rename(path, name()),
              lambda path: os.link(path, name()), lambda path: os.symlink("a", path)]
while True:
    with open("/tmp/ask") as asked:
        count = int(asked.read())
    for _ in range(count):
        with contextlib.suppress(OSError):
            pick.choice(OPERATIONS)(name())
    with open("/tmp/answer", "w") as answer:
        json.dump(rehash(), answer)
"""


def changes(result):
    assert result["exit_code"] == 0, result
    return {change["path"]: change["change"] for change in result["files_changed"]}


def digests(result):
    return {change["path"]: change["sha256"] for change in result["files_changed"]}


def test_uploads_belong_to_the_sandboxs_user(run):
    run.put("a/b/f", b"1\n").ok()
    assert changes(run.sh("echo x >>a/b/f && rm -r a")) == {"a/b/f": "DELETED"}


def test_large_and_empty_files_keep_one_digest(run):
    for name, data in {"large": os.urandom(100 << 20), "empty": b""}.items():
        run.put(name, data).ok()
        result = run.sh(f"cp {name} {name}.copy && sha256sum <{name}")
        assert result["stdout"].split()[0] == sha256(data)
        assert digests(result) == {f"{name}.copy": sha256(data)}
        assert sha256(run.get(f"{name}.copy").body) == sha256(data)


def test_a_cut_listing_keeps_the_visible_file_and_is_not_repeated(run):
    result = run.sh("mkdir .cache; seq -f .cache/%g 20000 | xargs touch; echo 1 >out.csv")
    assert result["files_changed_truncated"] and len(result["files_changed"]) == 1000
    assert changes(result)["out.csv"] == "CREATED"
    after = run.command("true")
    assert changes(after) == {} and not after["files_changed_truncated"]


def test_writes_through_a_live_mapping_are_seen(run):
    run.put("mapped", b"0").ok()
    run.put("mapper.py", MAPPER.encode()).ok()
    assert changes(run.sh("python3 mapper.py >/dev/null 2>&1 &")) == {}
    for step in range(3):
        result = run.sh(f"touch /tmp/go{step}; until test -e /tmp/done{step}; do sleep 0.01; done",
                        timeout_seconds=60)
        assert changes(result) == {"mapped": "MODIFIED"}
        assert digests(result) == {"mapped": sha256(str(step + 1).encode())}
    assert changes(run.command("true")) == {}


def test_a_change_between_commands_is_in_the_next_result(run):
    run.sh("(until test -e go; do sleep 0.01; done; echo 1 >late) >/dev/null 2>&1 &")
    run.put("go", b"").ok()
    wait_for(lambda: run.get("late").body == b"1\n", "the background write")
    assert changes(run.command("true")) == {"late": "CREATED"}


def test_sparse_files_fifos_and_dangling_links_get_a_result(run):
    result = run.sh("truncate -s 1T big; mkfifo p; ln -s gone l")
    assert result["files_changed"] == [
        {"path": "big", "change": "CREATED", "size_bytes": 1 << 40, "sha256": None}]
    assert "sparse" in run.get("big").error(413, "too_large")
    run.get("l").error(404, "not_found")


def test_renames_links_times_and_modes_hide_nothing(run):
    assert changes(run.sh("mkdir d; echo 1 >d/f; ln d/f g")) == {"d/f": "CREATED", "g": "CREATED"}
    result = run.sh("cp -p g /tmp/g; echo 2 >g; touch -r /tmp/g g; mv d e; chmod 000 g e")
    assert changes(result) == {"d/f": "DELETED", "e/f": "CREATED", "g": "MODIFIED"}
    assert digests(result) == {"d/f": None, "e/f": sha256(b"2\n"), "g": sha256(b"2\n")}
    assert run.get("e/f").body == b"2\n"


@pytest.mark.parametrize("directory", ["/workspace", "/tmp"])
def test_appends_through_two_names_of_a_file_all_arrive(run, directory):
    """Under gVisor's exclusive file access, the last would overwrite the one before."""
    result = run.sh(f"cd {directory}; echo 1 >a; ln a b; (echo 2 >>a; echo 3) >>b; cat a")
    assert result["stdout"] == "1\n2\n3\n"


def test_no_file_is_both_in_the_workspace_and_in_tmp(run):
    result = run.sh("echo 1 | tee a >/tmp/b; ! ln a /tmp/a && ! ln /tmp/b b")
    assert changes(result) == {"a": "CREATED"}


def test_a_listed_name_fetches_its_file(run):
    result = run.py("for name in ('報告 \"é\".txt'.encode(), b'a\\xff', b'b\\\\xff', b'c\\n%41'):\n"
                    "    open(name, 'wb').write(name)")
    assert set(changes(result)) == {'報告 "é".txt', r"a\xff", r"b\x5cxff", "c\n%41"}
    for path, digest in digests(result).items():
        assert sha256(run.get(path).body) == digest


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.long) for n in (2, 3, 4))])
def test_random_operations_in_a_sandbox_match_a_full_rehash(run, seed):
    run.command("sh", "-c", 'mkfifo /tmp/ask /tmp/answer; python3 -c "$0" $1 >/dev/null 2>&1 &',
                SHUFFLER, str(seed))
    model, reported = {}, 0
    for _ in range(40):
        result = run.sh("echo 40 >/tmp/ask; cat /tmp/answer", timeout_seconds=120)
        reported += len(changes(result))
        model = {path: digest for path, digest in {**model, **digests(result)}.items() if digest}
        assert model == json.loads(result["stdout"])
    assert reported > 40
