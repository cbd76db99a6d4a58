"""A real S3 server that checks signatures: SeaweedFS, on loopback and with no telemetry.

It holds writes back for its first 15 seconds, so tests share one."""

import atexit
import base64
import functools
import hashlib
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from .tenants import free_port
from .waiting import wait_for

WEED = Path("/var/cache/glovebox-test/seaweedfs/bin/weed")
ACCESS_KEY_ID, SECRET_ACCESS_KEY = "test-access-key", "test/secret+key"
BUCKET = "artifacts"
PORT_FLAGS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer")
              for kind in ("", ".grpc")] + ["s3.port.https"]


class S3:
    def __init__(self):
        if not WEED.exists():
            pytest.skip("the S3 server is missing: run scripts/install-s3-server")
        self.directory = Path(tempfile.mkdtemp(prefix="glovebox-s3-"))
        self.ports = {flag: free_port() for flag in PORT_FLAGS}
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.tls_endpoint = f"https://127.0.0.1:{self.ports['s3.port.https']}"
        self.certificate, self.process = self.directory / "tls.crt", None
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=s3", "-addext",
                        "subjectAltName=IP:127.0.0.1", "-keyout", "tls.key", "-out", "tls.crt"],
                       cwd=self.directory, check=True, capture_output=True)
        (self.directory / "identities.json").write_text(json.dumps({"identities": [{
            "name": "test", "actions": ["Admin"],
            "credentials": [{"accessKey": ACCESS_KEY_ID, "secretKey": SECRET_ACCESS_KEY}]}]}))

    def start(self):
        log_file = self.directory / "log"
        with log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [WEED, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
                 "-master.telemetry=false", "-master.peers=none", "-volume.max=16",
                 "-volume.minFreeSpace=0", "-s3", "-s3.config=identities.json", "-s3.iam=false",
                 "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock",
                 "-s3.cert.file=tls.crt", "-s3.key.file=tls.key",
                 *(f"-{flag}={port}" for flag, port in self.ports.items())],
                cwd=self.directory, stdout=log, stderr=log,
                env={"HOME": str(self.directory), "TMPDIR": str(self.directory),
                     "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"})

        def ready():
            assert self.process.poll() is None, log_file.read_text()
            self.request("PUT", BUCKET)
            return self.request("PUT", f"{BUCKET}/probe", b"x" * 4096)[0] == 200
        wait_for(ready, "the S3 server", 120)
        return self

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        for flag, port in self.ports.items():  # It keeps these in /tmp, whatever it is told.
            Path(f"/tmp/seaweedfs-{flag.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
        shutil.rmtree(self.directory)

    def request(self, method, path, body=b"", headers=()):
        """Returns the status, which is 0 if nobody answered, and the body."""
        md5 = base64.b64encode(hashlib.md5(body).digest()).decode()
        headers = [f"Content-MD5: {md5}", *headers]
        answer = subprocess.run(
            ["curl", "-q", "--silent", "--noproxy", "*", "--max-time", "60", "--request", method,
             "--aws-sigv4", "aws:amz:us-east-1:s3",
             "--user", f"{ACCESS_KEY_ID}:{SECRET_ACCESS_KEY}",
             "--header", f"x-amz-content-sha256: {hashlib.sha256(body).hexdigest()}",
             "--header", "Content-Type: application/octet-stream", "--data-binary", "@-",
             *(part for header in headers for part in ("--header", header)),
             "--write-out", "%{http_code}", f"{self.endpoint}/{path}"],
            input=body, stdout=subprocess.PIPE).stdout
        return int(answer[-3:]), answer[:-3]

    def listed(self, query, pattern):
        status, page = self.request("GET", f"{BUCKET}?{query}")
        assert status == 200, page
        return re.findall(pattern, page.decode())

    def keys(self):
        """The keys of whole objects and of unfinished uploads."""
        return [key for query in ("list-type=2", "uploads=")
                for key in self.listed(query, "<Key>(.*?)<")]

    def empty_bucket(self):
        """Returns the name of the one bucket, with nothing in it."""
        for key, upload in self.listed("uploads=", "<Key>(.*?)<.*?<UploadId>(.*?)<"):
            self.request("DELETE", f"{BUCKET}/{key}?uploadId={upload}")
        while keys := self.listed("list-type=2", "<Key>(.*?)<"):
            for key in keys:
                assert self.request("DELETE", f"{BUCKET}/{key}")[0] == 204
        return BUCKET


@functools.cache
def shared_s3():
    """One server for all the tests that do not disturb it."""
    server = S3()
    atexit.register(server.close)
    return server.start()
