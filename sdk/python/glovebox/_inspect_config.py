"""What an Inspect task may say about its Glovebox sandbox."""

from __future__ import annotations

import hashlib
import re
import shlex
from pathlib import Path
from typing import Any

from inspect_ai.util import ComposeConfig, is_compose_yaml, is_dockerfile, parse_compose_yaml
from pydantic import BaseModel, ConfigDict

UNITS = {"": 1, "b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
# These change nothing that a sample could notice here.
HARMLESS = {"init", "tty", "stdin_open", "restart", "stop_grace_period", "pull_policy", "runtime",
            "mem_reservation", "expose", "x_default"}


class GloveboxConfig(BaseModel):
    """The settings of each sample's run. Give it as `SandboxEnvironmentSpec("glovebox", ...)`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    image: str | None = None
    dockerfile: str | None = None
    context: str | None = None
    root: bool = True
    user: str | None = None
    working_directory: str | None = None
    env: dict[str, str] = {}
    limits: dict[str, int] = {}
    network: bool = False
    install_packages: bool = False
    command: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def image_name(self) -> str | None:
        """A Dockerfile's image is named after its text and its context's path.

        Tasks often have the same Dockerfile, in directories of one name, beside different files.
        """
        if not self.dockerfile:
            return self.image
        path = Path(self.dockerfile).resolve()
        label = re.sub("[^a-z0-9]+", "-", path.parent.name.lower()).strip("-")[:32] or "task"
        digest = hashlib.sha256(bytes(self._context()) + b"\0" + path.read_bytes())
        return f"inspect-{label}-{digest.hexdigest()[:12]}"

    def _context(self) -> Path:
        if self.context:
            return Path(self.context).resolve()
        return Path(self.dockerfile or "").resolve().parent

    def build_command(self) -> str:
        file = Path(self.dockerfile or "").resolve()
        return shlex.join(["sudo", "glovebox", "image", "build", "-f", str(file),
                           str(self._context()), self.image_name() or ""])


def _bytes(size: object) -> int:
    if not (match := re.fullmatch(r"([\d.]+) ?([bkmg]?)i?b?", str(size).lower())):
        raise ValueError(f"{size!r} is no size: write one such as 512m")
    return int(float(match[1]) * UNITS[match[2]])


def _limits(service: dict[str, Any]) -> dict[str, int]:
    deployed = service.pop("deploy", {}).get("resources", {}).get("limits", {})
    limits = {}
    if memory := service.pop("mem_limit", deployed.get("memory")):
        limits["memory_bytes"] = _bytes(memory)
    if cpus := service.pop("cpus", deployed.get("cpus")):
        limits["cpu_millicores"] = round(float(cpus) * 1000)
    if pids := service.pop("pids_limit", None):
        limits["pids_max"] = int(pids)
    return limits


def _words(command: str | list[str]) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else command


def _variables(given: list[str] | dict[str, str | None]) -> dict[str, str]:
    """A name with no value would take the host's, and nothing of the host's goes in."""
    if isinstance(given, list):
        return dict(entry.split("=", 1) for entry in given if "=" in entry)
    return {name: value for name, value in given.items() if value is not None}


def _source(service: dict[str, Any], directory: Path) -> dict[str, str | None]:
    image, build = service.pop("image", None), service.pop("build", None)
    if not build:
        return {"image": image}
    build = {"context": build} if isinstance(build, str) else build
    context = directory / build.get("context", ".")
    return {"dockerfile": str(context / build.get("dockerfile", "Dockerfile")),
            "context": str(context.resolve())}


def _from_compose(compose: ComposeConfig, directory: Path) -> GloveboxConfig:
    if len(compose.services) != 1:
        raise ValueError("Glovebox runs one service for each sample, since its sandboxes cannot "
                         "reach one another: start the others inside that one")
    (model,) = compose.services.values()
    service = model.model_dump(exclude_none=True)
    if "${" in str(service):
        raise ValueError("Glovebox fills in no ${VARIABLE} of a compose file: write its value")
    if service.pop("network_mode", "none") not in ("none", "bridge"):
        raise ValueError("Glovebox has no such network_mode: set network under x-glovebox")
    settings = {
        **_source(service, directory), "limits": _limits(service),
        "user": service.pop("user", None), "working_directory": service.pop("working_dir", None),
        "env": _variables(service.pop("environment", {})),
        "command": (*_words(service.pop("entrypoint", [])), *_words(service.pop("command", []))),
        **service.pop("x-glovebox", {})}
    if unknown := sorted(key for key in service.keys() - HARMLESS if not key.startswith("x-")):
        raise ValueError(f"Glovebox cannot do what a service asks with {', '.join(unknown)}")
    return GloveboxConfig(**settings)


def read_config(config: BaseModel | str | None) -> GloveboxConfig:
    """Takes our own model, a compose file or its model, a Dockerfile, or the name of an image."""
    if isinstance(config, GloveboxConfig):
        return config
    if isinstance(config, ComposeConfig):
        return _from_compose(config, Path.cwd())
    if not isinstance(config, str | None):
        raise TypeError(f"a Glovebox sandbox takes a GloveboxConfig, not {type(config).__name__}")
    if config and is_compose_yaml(config):
        return _from_compose(parse_compose_yaml(config), Path(config).parent)
    return GloveboxConfig(**{"dockerfile" if config and is_dockerfile(config) else "image": config})
