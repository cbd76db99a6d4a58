"""Files and their changes, as a caller of the HTTP API sees them on gVisor."""

import hashlib
import os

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


def sha256(data):
    return hashlib.sha256(data).hexdigest()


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


def test_a_listed_name_fetches_its_file(run):
    result = run.py("for name in ('報告 \"é\".txt'.encode(), b'a\\xff', b'b\\\\xff', b'c\\n%41'):\n"
                    "    open(name, 'wb').write(name)")
    assert set(changes(result)) == {'報告 "é".txt', r"a\xff", r"b\x5cxff", "c\n%41"}
    for path, digest in digests(result).items():
        assert sha256(run.get(path).body) == digest
