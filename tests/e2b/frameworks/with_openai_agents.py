"""A sandbox agent of OpenAI's SDK mends a program. Prints what its model was shown."""

import asyncio
import json

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

COMMANDS = [
    {"cmd": "python3 total.py"},
    {"cmd": "sed -i 's/max/sum/' total.py && python3 total.py"},
    {"cmd": "test -t 0 && echo terminal of $(id -un)", "tty": True, "yield_time_ms": 30000},
]


async def main():
    model = ScriptedModel([
        *([function_call("exec_command", {"yield_time_ms": 30000, **arguments}, call_id=f"c{i}")]
          for i, arguments in enumerate(COMMANDS)),
        [assistant_message("mended")]])
    files = {"total.py": File(content=b"print('total', max([12, 30]))\n")}
    agent = SandboxAgent(name="mender", model=model, capabilities=[Shell()],
                         default_manifest=Manifest(entries=files))
    sandbox = SandboxRunConfig(client=E2BSandboxClient(),
                               options=E2BSandboxClientOptions(sandbox_type="e2b"))
    result = await Runner.run(agent, "Mend total.py.",
                              run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))
    shown = [str(item.output) for item in result.new_items if item.type == "tool_call_output_item"]
    print(json.dumps({"answer": result.final_output, "shown": shown}))


asyncio.run(main())
