"""Lets a test drive the official Python client, with the orders of driver.js, one at a time."""

import asyncio
import json
import os
import sys

import mcp


def say(**message):
    print(json.dumps(message), flush=True)


async def main():
    entry = json.loads(os.environ["DRIVER_SETTINGS"])["stdio"]
    async with mcp.Client(mcp.StdioServerParameters(**entry)) as client:
        methods = {"listTools": client.list_tools, "callTool": client.call_tool,
                   "listResources": client.list_resources}
        say(id=0, result={})
        while line := await asyncio.to_thread(sys.stdin.readline):
            order = json.loads(line)
            result = await methods[order["method"]](**order["argument"])
            say(id=order["id"], result=result.model_dump(mode="json", by_alias=True))


asyncio.run(main())
