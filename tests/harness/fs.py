"""The fs routes of one run."""

import io
import tarfile
from urllib.parse import quote, urlencode

from .api import Stream


def archive(*entries):
    """A tar stream. An entry is a name, its bytes, and optionally more fields of its header."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, data, *fields in entries:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            for key, value in dict(*fields).items():
                setattr(info, key, value)
            tar.addfile(info, io.BytesIO(data))
    return packed.getvalue()


class Fs:
    def __init__(self, run):
        self.run = run

    def url(self, route, path, **query):
        return f"{self.run.path}/fs{route}?{urlencode({'path': path, **query}, quote_via=quote)}"

    def request(self, method, route, path, body=None, **query):
        return self.run.api.request(method, self.url(route, path, **query), body)

    def get(self, path, route="", **query):
        return self.request("GET", route, path, **query)

    def put(self, path, data, route="", **query):
        return self.request("PUT", route, path, data, **query)

    def delete(self, path, **query):
        return self.request("DELETE", "", path, **query)

    def watch(self, path, **query):
        """The stream of changes, once it is ready."""
        stream = Stream(self.run.api.send("GET", self.url("/watch", path, **query)))
        assert next(stream)[0] == "ready"
        return stream
