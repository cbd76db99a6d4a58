"""Servers on each pair of database and artifact store, and a look behind their API."""

import contextlib
import hashlib
from urllib.parse import urlencode

from .postgres import query, shared_postgres
from .s3 import ACCESS_KEY_ID, BUCKET, SECRET_ACCESS_KEY, shared_s3
from .server import Server
from .tenants import edit_database

MIB = 1 << 20
BACKENDS = ["sqlite+filesystem", "postgres+s3"]
KEEP_EVERYTHING = {"audit": {"retention_days": 36500}, "runs": {"suspended_days": 3650},
                   "artifacts": {"retention_days": 36500}}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def upload(api, data, headers=None, **parameters):
    return api.request("POST", f"/v1/artifacts?{urlencode(parameters)}", data, headers)


def path_of(ref):
    return f"/v1/artifacts/{ref['artifact_id']}"


def metadata(api, ref):
    return api.request("GET", path_of(ref)).ok()


def download(api, ref, **headers):
    return api.request("GET", f"{path_of(ref)}/content",
                       headers={name.replace("_", "-"): value for name, value in headers.items()})


def listed(api, **parameters):
    page = api.request("GET", f"/v1/artifacts?{urlencode({'limit': 1000, **parameters})}").ok()
    return page["artifacts"]


class StorageServer(Server):
    """`backend` names "postgres" and "s3", if they are wanted. Each starts empty. `s3` and
    `database_url` give services of the test's own instead."""

    def __init__(self, backend="", settings=None, s3=None, database_url=None, **options):
        self.database_url, self.s3 = database_url, s3
        if "postgres" in backend:
            self.database_url = shared_postgres().new_database()
        if "s3" in backend:
            self.s3 = shared_s3()
            self.s3.empty_bucket()
        super().__init__(settings, **options)
        self.objects_dir = self.state_dir / "worker/artifacts"

    def secret(self, name, text):
        path = self.directory / name
        path.write_text(f"{text}\r\n")
        path.chmod(0o600)
        return str(path)

    def configure(self, settings):
        settings = dict(settings)
        if self.database_url:
            settings["database"] = {"url_file": self.secret("url", self.database_url)}
        if self.s3:
            settings["artifacts"] = {"store": "s3", **settings.get("artifacts", {}), "s3": {
                "endpoint": self.s3.endpoint, "bucket": BUCKET,
                "access_key_id_file": self.secret("id", ACCESS_KEY_ID),
                "secret_access_key_file": self.secret("key", SECRET_ACCESS_KEY),
                **settings.get("artifacts", {}).get("s3", {})}}
        super().configure(settings)

    def restart(self, sql=None):
        """Which also makes it sweep. `sql` runs while it is down."""
        self.stop()
        if sql and self.database_url:
            query(self.database_url, sql)
        elif sql:
            edit_database(self, sql)
        self.start()

    def objects(self):
        """The names of whole and partial objects."""
        if self.s3:
            return sorted(key.split("/")[-1] for key in self.s3.keys() if key[0] != ".")
        return sorted(path.name for path in self.objects_dir.glob("*/*/*/*"))

    def overwrite(self, ref, data):
        """Changes the stored bytes behind the server's back."""
        name, tenant = ref["artifact_id"], metadata(self.api, ref)["tenant_id"]
        if self.s3:
            assert self.s3.request("PUT", f"{BUCKET}/{tenant}/{name[:2]}/{name}", data)[0] == 200
        else:
            (self.objects_dir / tenant / name[:2] / name[-2:] / name).write_bytes(data)

    def metric(self, series):
        lines = self.api.request("GET", "/metrics").body.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))


@contextlib.contextmanager
def serving(backend="", settings=None, **options):
    with contextlib.closing(StorageServer(backend, settings, **options)) as server:
        yield server.start()
