// What a user of the JavaScript clients does. The tests run it with each release.
import assert from "node:assert/strict";
import { Sandbox } from "@e2b/code-interpreter";

const box = await Sandbox.create({ envs: { GIVEN: "yes" } });
assert.equal((await box.commands.run("echo $GIVEN")).stdout, "yes\n");
await assert.rejects(box.commands.run("exit 3"), { exitCode: 3 });

const echo = Promise.withResolvers();
const cat = await box.commands.run("cat", {
  background: true, stdin: true, timeoutMs: 0, onStdout: echo.resolve,
});
await box.commands.sendStdin(cat.pid, "typed");
assert.equal(await echo.promise, "typed");
assert.ok(await cat.kill());

let shown = "";
const terminal = await box.pty.create({
  cols: 80, rows: 24, timeoutMs: 0, onData: (data) => { shown += Buffer.from(data); },
});
await box.pty.resize(terminal.pid, { cols: 123, rows: 45 });
await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(shown, /45 123/);

await box.files.makeDir("/d");
const { promise: seen, resolve } = Promise.withResolvers();
const watch = await box.files.watchDir("/d", resolve, { includeEntry: true, timeoutMs: 0 });
const body = new FormData();
body.append("file", "signed");
assert.equal((await fetch(await box.uploadUrl("/d/a"), { method: "POST", body })).status, 200);
assert.equal((await seen).entry.path, "/d/a");
await watch.stop();

await box.runCode("x = 41");
const [copy] = await box.fork();
assert.equal((await copy.runCode("x + 1")).text, "42");
await copy.kill();
const { snapshotId } = await box.createSnapshot();
const restored = await Sandbox.create(snapshotId);
assert.equal(await restored.files.read("/d/a"), "signed");
await restored.kill();
assert.ok(await Sandbox.deleteSnapshot(snapshotId));

const sleeper = await box.commands.run("sleep 600", { background: true, timeoutMs: 0 });
await box.kill();
await assert.rejects(sleeper.wait(), /was killed/);
