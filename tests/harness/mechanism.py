"""The mechanism of servers whose settings name none. GLOVEBOX_TEST_MECHANISM=microvm moves a test
file from gVisor to emulated microVMs."""

import os
from pathlib import Path

KERNEL = Path("/var/cache/glovebox-test/kernel")
MICROVM = {"mechanism": "microvm", "start_budget_seconds": 60, "pool": 0,
           "microvm": {"accelerator": "emulator", "kernel": str(KERNEL / "vmlinuz"),
                       "modules": str(KERNEL / "modules")}}
ON_MICROVM = os.environ.get("GLOVEBOX_TEST_MECHANISM") == "microvm"

# A server with tokens refuses the emulator, so there the gates have one tenant.
AUTH_MODE = "dev" if ON_MICROVM else "token"
