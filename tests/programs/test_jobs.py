"""Real programs each do a small real job. Some faults come and go, so --long repeats each job in
twenty new sandboxes of the image `programs`. Without it, the jobs that `base` can do run once."""

import struct
import zlib

import pytest

from harness.api import output
from harness.wheel import wheel

ROUNDS = 20
SERVE = """
python3 -m http.server 8000 >/dev/null 2>&1 &
curl -so /dev/null --retry 60 --retry-delay 1 --retry-connrefused localhost:8000
"""

# Each script runs in a directory of its own, and prints 42.
JOBS = {
    "gcc": r"""
cat >main.c <<'END'
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
static void nothing(void) {}
int main(void)
{
    int status;
    pthread_atfork(nothing, nothing, nothing);
    if (fork() == 0)
        return 42;
    wait(&status);
    printf("%d\n", WEXITSTATUS(status));
}
END
make -s CFLAGS=-O2 main
./main""",
    "go": r"""
cat >main.go <<'END'
package main

import "fmt"

func main() {
    parts := make(chan int)
    for i := 0; i < 6; i++ {
        go func() { parts <- 7 }()
    }
    fmt.Println(<-parts + <-parts + <-parts + <-parts + <-parts + <-parts)
}
END
go mod init example.com/answer
go install
answer""",
    "rust": r"""
cargo init -q --name answer --vcs none
echo 'fn main() { println!("{}", std::thread::spawn(|| 6 * 7).join().unwrap()); }' >src/main.rs
cargo install -q --offline --debug --path .
answer""",
    "java": r"""
cat >Answer.java <<'END'
public class Answer {
    public static void main(String[] arguments) {
        System.out.println(java.util.stream.IntStream.range(0, 6).parallel().map(n -> 7).sum());
    }
}
END
javac Answer.java
java Answer""",
    "node": r"""
echo '{"name": "answer", "version": "1.0.0", "bin": {"answer": "main.js"}}' >package.json
cat >main.js <<'END'
#!/usr/bin/env node
const server = require("http").createServer((_, reply) => reply.end("42")).listen(0, async () => {
  console.log(await (await fetch(`http://127.0.0.1:${server.address().port}/`)).text());
  process.exit();
});
END
tar czf /tmp/answer.tgz -C .. job
npm install -g --offline --no-audit /tmp/answer.tgz >&2
answer""",
    "python": r"""
pip install -q --no-index ../tiny-1-py3-none-any.whl
python -c 'import multiprocessing as m, tiny; assert m.Pool(2).map(abs, [-tiny.ANSWER]) == [42]'
tiny""",
    "git": r"""
git init -q first
cd first
echo 41 >answer && git add . && git commit -qm first
git clone -q . ../second
echo 42 >answer && git commit -qam second && git gc -q
cd ../second
git pull -q && git fsck && cat answer""",
    "postgresql": r"""
PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
initdb --no-sync -D data >&2
pg_ctl start -D data >&2
psql -qAt postgres -c 'create table t as select generate_series(1, 42)' -c 'select count(*) from t'
pg_ctl stop -D data >&2""",
    "redis": r"""
start() {
    redis-server >&2 &
    until [ "$(redis-cli ping)" = PONG ]; do sleep 0.05; done
}
start
redis-cli incrby answer 42 >&2
redis-cli bgsave >&2
until [ -e dump.rdb ]; do sleep 0.05; done
redis-cli shutdown nosave
wait
start
redis-cli get answer""",
    "libreoffice": r"""
echo '6,7,=A1*B1' >sum.csv
soffice --headless --convert-to xlsx sum.csv >&2
python -m zipfile -e sum.xlsx parts
sed -n 's|.*<f[^>]*>A1\*B1</f><v>\([0-9]*\)</v>.*|\1\n|p' parts/xl/worksheets/sheet1.xml""",
    "chromium": r"""
echo '<body style="background: #0a64c8; color: white; font: 48px sans-serif">
<script>document.write("<p>The answer is " + 6 * 7)</script>' >index.html""" + SERVE + r"""
chromium --headless --no-sandbox --window-size=640,400 --screenshot=/workspace/page.png \
    --dump-dom http://localhost:8000/ | sed -n 's/.*<p>The answer is \([0-9][0-9]*\).*/\1/p'""",
}


def first_pixel(png):
    """No filter changes the first pixel of the first row."""
    assert png.startswith(b"\x89PNG\r\n\x1a\n")
    at, packed = 8, b""
    while at < len(png):
        size, kind = struct.unpack_from("!I4s", png, at)
        packed += png[at + 8:at + 8 + size] if kind == b"IDAT" else b""
        at += size + 12
    return zlib.decompress(packed)[1:4].hex()


def do_job(server, image, name):
    with server.api.start_run(image=image) as run:
        run.put("tiny-1-py3-none-any.whl", wheel()).ok()
        result = run.sh(f"set -e; mkdir job; cd job\n{JOBS[name]}", timeout_seconds=240)
        assert output(result).strip() == "42", result
        if name == "chromium":
            assert first_pixel(run.get("page.png").body) == "0a64c8"
        # The workspace is the home directory too, and the program has kept no state there.
        assert set(output(run.command("ls", "-A")).split()) - {"page.png"} == {
            "job", "tiny-1-py3-none-any.whl"}


@pytest.mark.parametrize("name", ["python", "git"])
def test_a_job_on_the_base_image(server, name):
    do_job(server, "base", name)


@pytest.mark.long
@pytest.mark.once
@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("number", range(1, ROUNDS + 1), ids="round{:02}".format)
def test_a_job(server, number, name):
    do_job(server, "programs", name)


@pytest.mark.long
@pytest.mark.once
@pytest.mark.parametrize("script", [
    "chromium --headless --no-sandbox --dump-dom 'data:text/html,<p>42' | grep -o 42",
    "mkdir -p /tmp/.local/bin; ln -s /bin/echo /tmp/.local/bin/tool; sh -lc 'tool 42'",
    "flock /var/lock/answer echo 42",
], ids=["data_page", "login_sh", "lock_file"])
def test_what_needs_a_newly_built_image(server, script):
    with server.api.start_run(image="programs") as run:
        assert output(run.sh(script, timeout_seconds=240)) == "42\n"
