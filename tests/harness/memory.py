"""A host's memory, as a server is made to see it."""

from .host import altered


class Memory:
    """A /proc/meminfo that the test writes, so that the real host is never short."""

    def __init__(self, directory):
        self.file = directory / "meminfo"
        self.file.touch()
        self.prefix = altered(f"mount --bind {self.file} /proc/meminfo")

    def report(self, total, available):
        with self.file.open("r+") as file:
            file.write(f"MemTotal: {total >> 10:20} kB\nMemAvailable: {available >> 10:20} kB\n")
