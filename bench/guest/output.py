"""output MEBIBYTES KIBIBYTES: prints so much, in numbered writes of that size."""

import os
import sys


def block(number: int, size: int) -> bytes:
    return (b"%15d\n" % number).ljust(size, b".")


def main(mebibytes: int, kibibytes: int) -> None:
    for number in range(mebibytes * 1024 // kibibytes):
        rest = block(number, kibibytes * 1024)
        while rest:
            rest = rest[os.write(1, rest):]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
