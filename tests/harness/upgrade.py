"""A plain client of the API's upgraded connections."""

import http.client
import json
import struct

from .api import Reply

REQUEST, REPLY, ERROR, DATA, END, STDOUT, STDERR, CREDIT = 1, 2, 3, 5, 6, 8, 9, 10
RESIZE, SIGNAL = 18, 19
HEADER = struct.Struct("<I3xB")


class Frames:
    """Iterating gives (kind, payload) until the server closes."""

    def __init__(self, connection, reader):
        self.socket, self.reader = connection, reader

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __iter__(self):
        return self

    def __next__(self):
        header = self.reader.read(HEADER.size)
        if not header:
            raise StopIteration
        size, kind = HEADER.unpack(header)
        payload = self.reader.read(size)
        assert len(payload) == size
        return kind, json.loads(payload) if kind in (REPLY, ERROR) else payload

    def send(self, kind, payload=b""):
        """A dict goes as JSON, and an int as a number."""
        if isinstance(payload, dict):
            payload = json.dumps(payload).encode()
        elif isinstance(payload, int):
            payload = struct.pack("<I", payload)
        self.socket.sendall(HEADER.pack(len(payload), kind) + payload)

    def close(self):
        self.reader.close()
        self.socket.close()


def upgrade(api, path, protocol, headers=None):
    """Frames if the server switches, and otherwise its Reply."""
    connection = api.send("GET", path, None,
                          {"Connection": "Upgrade", "Upgrade": protocol, **(headers or {})})
    frames = Frames(connection.sock, connection.sock.makefile("rb"))
    status = int(frames.reader.readline().split()[1])
    fields = http.client.parse_headers(frames.reader)
    if status == 101:
        assert fields["Upgrade"] == protocol
        return frames
    with frames:
        return Reply(status, fields, frames.reader.read(int(fields["Content-Length"])))
