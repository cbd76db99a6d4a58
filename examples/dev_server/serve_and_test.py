"""Starts a dev server in a sandbox, tests it there, and then fetches a page from this machine."""

import sys
import urllib.request
from pathlib import Path

from glovebox import Glovebox

PORT = 8000


def main() -> int:
    with Glovebox().run(env={"PORT": str(PORT)}) as run:
        run.fs.upload(Path(__file__).with_name("site"), "/workspace", exclude=["__pycache__"])
        with run.start("exec python3 -m http.server --bind 127.0.0.1 $PORT") as server:
            run.wait_for_port(PORT)

            tests = run.command(["python3", "-m", "unittest"])
            print("The tests:", tests.stderr.strip().rpartition("\n")[2])

            with run.forward(PORT) as forward:
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with direct.open(forward.url) as page:
                    print("The page:", page.read().decode().strip())

        print("Requests in the server's log:", server.wait().stderr.count('"GET '))
    return 0 if tests.ok else 1


if __name__ == "__main__":
    sys.exit(main())
