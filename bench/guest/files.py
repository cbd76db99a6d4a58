"""files DIRECTORY COUNT TEXT: writes that many small files, a hundred to a directory."""

import os
import sys


def main(top: str, count: str, text: str) -> None:
    for number in range(int(count)):
        directory = f"{top}/{number // 100}"
        if number % 100 == 0:
            os.makedirs(directory, exist_ok=True)
        file = os.open(f"{directory}/{number}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.write(file, text.encode())
        os.close(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
