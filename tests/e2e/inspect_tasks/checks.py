"""Runs Inspect's self-check on the provider, then our own checks, and prints each outcome."""

import asyncio
import json
import traceback

from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.limits import override_max_exec_output_size
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv


async def commands_run_side_by_side(sandbox):
    await sandbox.exec(["mkfifo", "/tmp/pipe"])
    read, _ = await asyncio.gather(sandbox.exec(["cat", "/tmp/pipe"], timeout=120),
                                   sandbox.exec(["sh", "-c", "echo met >/tmp/pipe"], timeout=120))
    assert read.stdout == "met\n"


async def background_work_outlives_its_command(sandbox):
    started = await sandbox.exec(["sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"])
    assert (await sandbox.exec(["sh", "-c", f"kill {started.stdout}"])).success


async def long_output_keeps_its_end(sandbox):
    with override_max_exec_output_size(14):
        result = await sandbox.exec(["seq", "1000000"], input="unread" * 1000000)
    assert (result.success, result.stdout) == (True, "99999\n1000000\n")


async def missing_programs_and_directories_are_failures(sandbox):
    await sandbox.write_file("bin/mine", "#!/bin/sh\necho mine")
    await sandbox.exec(["chmod", "+x", "bin/mine"])
    assert (await sandbox.exec(["./mine"], cwd="bin")).stdout == "mine\n"
    assert (await sandbox.exec(["no-such-program"])).returncode == 127
    assert not (await sandbox.exec(["true"], cwd="/no/such/directory")).success


async def main():
    provider = registry_find_sandboxenv("glovebox")
    sandboxes = await provider.sample_init("checks", None, {})
    outcomes = {}
    for check in [*(getattr(self_check, name) for name in self_check.__all__),
                  commands_run_side_by_side, background_work_outlives_its_command,
                  long_output_keeps_its_end, missing_programs_and_directories_are_failures]:
        try:
            outcomes[check.__name__] = await check(sandboxes["default"])
        except Exception:
            outcomes[check.__name__] = traceback.format_exc(limit=2, chain=False)
    await provider.sample_cleanup("checks", None, sandboxes, False)
    print(json.dumps(outcomes))


asyncio.run(main())
