"""A suspended run loses its workspace. An artifact carries the work over to the next one."""

import asyncio

from glovebox import AsyncGlovebox


async def main() -> None:
    async with AsyncGlovebox().run() as run:
        await run.command("mkdir work; seq 1 50 >work/numbers; tar czf work.tgz work", check=True)
        saved = await run.export("work.tgz")

        # A suspended run holds no sandbox, however long a person takes to answer.
        await run.suspend()
        await run.resume()
        print("Files after the resume:", len((await run.list_files()).entries))

        await run.import_artifact(saved, "work.tgz")
        await run.command("tar xzf work.tgz && seq 51 100 >>work/numbers", check=True)
        print("Sum of both halves:", sum(map(int, (await run.read("work/numbers")).split())))


if __name__ == "__main__":
    asyncio.run(main())
