"""A Glovebox server of the benchmark's own: in production mode, with tokens and default limits."""

import contextlib
import json
from collections.abc import Mapping, Sequence

from .api import Client, Run
from .programs import output_of, start_daemon
from .stage import Failure, Stage, wait_until

TENANT_SCOPES = ["sandbox.execute", "workspace.read", "workspace.write", "artifact.read",
                 "artifact.write"]
SCOPES = [*TENANT_SCOPES, "operator"]
ROOM = 256  # sandboxes, all of which one tenant may have


class Server:
    def __init__(self, stage: Stage, pool: int = 2, settings: Mapping[str, object] = {},
                 prefix: Sequence[str] = (), options: Sequence[str] = ()) -> None:
        directory = stage.directory()
        self.stage, self.pool = stage, pool
        self.address, self.config = directory / "api.sock", directory / "glovebox.yaml"
        self.config.write_text(json.dumps({
            "deployment_mode": "production", "auth_mode": "token", "state_dir": "state",
            "listen": [f"unix:{self.address}"], "sandbox.pool": pool,
            "sandbox.max_sandboxes": ROOM, "tenants.max_sandboxes": ROOM,
            "sandbox.image": stage.image.name, "sandbox.image_dir": str(stage.image.parent),
            **settings}))
        self.pid = start_daemon(
            stage, [*prefix, stage.glovebox, "serve", *options, "--config", self.config],
            self.is_ready)
        self.client = self.connect(self.new_token("bench"))
        self.settle(in_use=0)

    def is_ready(self) -> bool:
        with contextlib.closing(Client(self.address, "")) as client:
            try:
                return client.open("GET", "/readyz").status == 200
            except (OSError, Failure):
                return False

    def new_token(self, tenant: str, scopes: Sequence[str] = SCOPES) -> str:
        return output_of(self.stage.glovebox, "token", "create", "--config", self.config,
                         "--tenant", tenant, *(f"--scope={scope}" for scope in scopes)).strip()

    def connect(self, token: str) -> Client:
        return self.stage.enter(contextlib.closing(Client(self.address, token)))

    def settle(self, in_use: int) -> None:
        """Waits until no sandbox is being booted or destroyed."""
        def is_settled() -> bool:
            executor = self.client.call("GET", "/v1/status")["executor"]
            return (executor["pooled"], len(executor["sandboxes"])) == (self.pool, in_use)
        wait_until(is_settled, "the pool to fill")

    def live_run(self) -> Run:
        """The server's one run, which has its sandbox."""
        run = self.client.new_run()
        run.true(fresh=True)
        self.settle(in_use=1)
        return run


def live_run(stage: Stage) -> Run:
    return Server(stage).live_run()
