"""The mechanism of servers whose settings name none. GLOVEBOX_TEST_MECHANISM=microvm moves a test
file from gVisor to emulated microVMs."""

import os
from pathlib import Path

KERNEL = Path("/var/cache/glovebox-test/kernel")
PATIENT = {"start_budget_seconds": 60, "pool": 0}
MICROVM = {"mechanism": "microvm", **PATIENT,
           "microvm": {"accelerator": "emulator", "kernel": str(KERNEL / "vmlinuz"),
                       "modules": str(KERNEL / "modules")}}
ON_MICROVM = os.environ.get("GLOVEBOX_TEST_MECHANISM") == "microvm"

# What the `sandbox` section starts from. machine.py sets this variable on its emulated host.
SANDBOX = MICROVM if ON_MICROVM else PATIENT if "GLOVEBOX_TEST_EMULATED" in os.environ else {}

# A server with tokens refuses the emulator, so there the gates have one tenant.
AUTH_MODE = "dev" if ON_MICROVM else "token"

# GLOVEBOX_TEST_ROOT=1 gives root to every run that does not say otherwise.
WITH_ROOT = "GLOVEBOX_TEST_ROOT" in os.environ

# The gates that another mechanism, or root, must pass too.
RUNTIME_GATES = [f"gates/{gate.name}"
                 for gate in sorted(Path(__file__).parent.parent.glob("gates/test_*.py"))
                 if gate.stem not in ("test_artifact_key_opaque", "test_build_confined",
                                      "test_layers", "test_production_refuses_dev",
                                      "test_root_confined")]
