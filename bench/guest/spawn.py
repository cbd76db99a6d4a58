"""spawn COUNT: starts `true` and waits for it, and prints the seconds of each time."""

import os
import sys
import time


def spawn() -> float:
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn("/usr/bin/true", ["true"], os.environ), 0)
    seconds = time.perf_counter() - start
    assert status == 0, f"true ended with {status}"
    return seconds


if __name__ == "__main__":
    print(*[spawn() for _ in range(int(sys.argv[1]))])
