"""A cluster of one worker and one executor, on loopback."""

import contextlib
import json
import socket

from tests.harness.door import Keys
from tests.harness.mock_s3 import MockS3
from tests.harness.s3 import ACCESS_KEY_ID, BUCKET, SECRET_ACCESS_KEY
from tests.harness.tenants import free_port

from .api import Run
from .database import postgres
from .glovebox import Server
from .programs import start_daemon
from .stage import Stage


def start_executor(stage: Stage, keys: Keys) -> str:
    """Gives the address of its door."""
    port, config = free_port(), stage.directory() / "glovebox.yaml"
    config.write_text(json.dumps({
        "deployment_mode": "production", "auth_mode": "token", "state_dir": "state",
        "sandbox.image": stage.image.name, "sandbox.image_dir": str(stage.image.parent),
        "sandbox.pool": 2,
        "cluster": {"listen": f"127.0.0.1:{port}", **keys.settings("executor")}}))

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0
    start_daemon(stage, [stage.glovebox, "serve", "--role=executor", "--config", config], listens)
    return f"127.0.0.1:{port}"


def live_run(stage: Stage) -> Run:
    """A worker must have a bucket. This one's is a mock, so measure nothing that uses it."""
    directory = stage.directory()
    keys, bucket = Keys(directory / "keys"), stage.enter(contextlib.closing(MockS3()))

    def secret(name: str, text: str) -> str:
        (directory / name).touch(0o600)
        (directory / name).write_text(text)
        return str(directory / name)
    return Server(stage, options=["--role=worker"], settings={
        "cluster": {"executors": [start_executor(stage, keys)], **keys.settings("worker")},
        "database.url_file": secret("url", stage.shared(postgres).new_database()),
        "artifacts": {"store": "s3", "s3": {
            "endpoint": bucket.endpoint, "bucket": BUCKET,
            "access_key_id_file": secret("id", ACCESS_KEY_ID),
            "secret_access_key_file": secret("key", SECRET_ACCESS_KEY)}}}).live_run()
