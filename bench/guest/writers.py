"""writers log|database MEBIBYTES: makes a file of that size, prints `ready` and keeps it open."""

import os
import signal
import sqlite3
import sys
import time

MIB = 2 ** 20
LINE = b"%-127s\n" % b"GET /index.html 200"
LINES_A_SECOND = 100


def log(mebibytes: int) -> None:
    with open("log", "ab", buffering=0) as file:
        for _ in range(mebibytes):
            file.write(LINE * (MIB // len(LINE)))
        os.fsync(file)
        print("ready", flush=True)
        while True:
            file.write(LINE)
            time.sleep(1 / LINES_A_SECOND)


def database(mebibytes: int) -> None:
    """SQLite keeps three files open for writing, and maps one of them."""
    connection = sqlite3.connect("database")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("CREATE TABLE blobs (data)")
    for _ in range(mebibytes):
        with connection:
            connection.execute("INSERT INTO blobs VALUES (zeroblob(?))", [MIB])
    print("ready", flush=True)
    signal.pause()


if __name__ == "__main__":
    {"log": log, "database": database}[sys.argv[1]](int(sys.argv[2]))
