// The loop of a JavaScript context, for Node 18 or later. guest/contexts.h has its requests, and
// calls/report.h its reports. The socket is descriptor 3. Cells run as in a browser's console, so
// they may await at the top level and declare a name again.
(() => {
  const fs = require("fs"), net = require("net"), util = require("util"), vm = require("vm");
  const Module = require("module");
  const RESULTS_MAX = 100, REPORT_BYTES_MAX = 15 << 20, ERROR_CHARACTERS_MAX = 16384;
  const control = new net.Socket({ fd: 3 });
  const session = new (require("inspector").Session)();
  const { stringify } = JSON;
  let lines = [], size = 0, count = 0, fail = null;

  function report(kind, content) {
    // Half of a surrogate pair is no character, and would spoil the whole line.
    const mend = (_, item) => (typeof item === "string" ? Buffer.from(item).toString() : item);
    let line = stringify({ [kind]: content }, mend) + "\n";
    const bytes = Buffer.byteLength(line);
    if (kind === "result" && (lines.length >= RESULTS_MAX || size + bytes > REPORT_BYTES_MAX))
      line = lines.includes('{"dropped":true}\n') ? "" : '{"dropped":true}\n';
    else size += bytes;
    if (line) lines.push(line);
  }

  function show(value, is_main) {
    const result = { is_main, text: util.inspect(value, { depth: 4 }) };
    if (value instanceof Uint8Array) {
      const bytes = Buffer.from(value), start = bytes.toString("hex", 0, 4);
      const format = start === "89504e47" ? "png" : start.startsWith("ffd8ff") ? "jpeg" : null;
      if (format) result[format] = bytes.toString("base64");
    }
    report("result", result);
  }

  function describe(thrown) {
    const error = util.types.isNativeError(thrown) ? thrown : { message: util.inspect(thrown) };
    const stack = String(error.stack ?? "").split("\n    at node:cell")[0].split("\n")
      .filter((line) => !/^ +at (.* \()?(node:|\[eval\])/.test(line));
    const cut = (text) => String(text).slice(0, ERROR_CHARACTERS_MAX);
    return { name: cut(error.name ?? "Error"), value: cut(error.message), traceback: cut(stack.join("\n")) };
  }

  function interruption() {
    return Object.assign(new Error("the code was interrupted"), { name: "Interrupted", stack: "" });
  }

  // The inspector gives a description of a value, and hands the value itself to a function.
  function valueOf(remote) {
    let value;
    globalThis[Symbol.for("glovebox.take")] = (given) => (value = given);
    const { objectId, unserializableValue } = remote;
    session.post("Runtime.callFunctionOn", {
      objectId: globalId,
      functionDeclaration: "function (value) { this[Symbol.for('glovebox.take')](value) }",
      arguments: [{ objectId, unserializableValue, value: remote.value }],
    });
    return value;
  }

  function parses(code) {
    try {
      return new vm.Script(`async () => {${code}\n}`);
    } catch {
      return false;
    }
  }

  // The console cannot import, so the declarations that open a cell and each import() become calls.
  function withImports(code) {
    const declaration =
      /((?:\s|\/\/.*\n)*)import\s*(?:([\w$]+)\s*,?\s*)??(?:\*\s*as\s+([\w$]+)|\{([^}]*)\})?\s*(?:from\s*)?("[^"]+"|'[^']+');?/gy;
    const plain = code.replace(declaration, (_, space, main, all, names, source) => {
      const targets = [main && `{ default: ${main} }`, all, names && `{${names.replace(/\s+as\s+/g, ": ")}}`];
      const module = `await $import(${source});`;
      return space + (targets.filter(Boolean).map((to) => `const ${to} = ${module}`).join(" ") || module);
    });
    // In a string or a comment, a stray character would do no harm.
    return plain.replace(/(?<![\w$.])import(?=\s*\()/g, (word, at) =>
      parses(`${plain.slice(0, at)}@${plain.slice(at)}`) ? word : "$import");
  }

  function evaluate(code) {
    return new Promise((resolve, reject) => {
      fail = reject;
      const expression = `${withImports(code)}\n//# sourceURL=cell-${++count}`;
      globalThis[Symbol.for("glovebox.start")] = () =>
        session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" },
          (error, reply) => {
            if (error) reject(interruption());
            else if (reply.exceptionDetails) reject(valueOf(reply.result));
            else resolve(valueOf(reply.result));
          });
      // Only this can end a loop that never lets a signal's listener run.
      try {
        start.runInThisContext({ breakOnSigint: true });
      } catch {
        reject(interruption());
      }
    });
  }

  async function run(fields) {
    const code = fields.pop();
    for (const entry of fields.slice(0, -1)) {
      const at = entry.indexOf("=");
      if (at < 0) delete process.env[entry];
      else process.env[entry.slice(0, at)] = entry.slice(at + 1);
    }
    lines = [], size = 0;
    let status = 0;
    try {
      const value = await evaluate(code);
      if (value !== undefined) show(value, true);
    } catch (thrown) {
      report("error", describe(thrown));
      status = 1;
    }
    fail = null;
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    const behind = [process.stdout, process.stderr].filter((stream) => stream.writableLength);
    await Promise.all(behind.map((stream) => new Promise((done) => stream.write("", done))));
    control.write(Buffer.concat([Buffer.from(lines.join("")), Buffer.from([0, status])]));
  }

  // Calls a tool over the bridge, as Python's glovebox_bridge.call does.
  function call(tool, args = {}) {
    return new Promise((resolve, reject) => {
      const bridge = net.connect(process.env.GLOVEBOX_BRIDGE_SOCKET).setEncoding("utf8");
      const token = process.env.GLOVEBOX_BRIDGE_TOKEN;
      let reply = "";
      bridge.end(stringify({ token, call: tool, arguments: args }) + "\n");
      bridge.on("error", reject).on("data", (text) => (reply += text)).on("end", () => {
        const { result, error } = reply.endsWith("\n") ? JSON.parse(reply)
          : { error: { code: "outcome_unknown", message: "the bridge closed with no reply" } };
        if (error) reject(Object.assign(new Error(error.message), error, { name: "ToolError" }));
        else resolve(result);
      });
    });
  }

  let globalId, unread = Buffer.alloc(0), fields = [];
  const start = new vm.Script("globalThis[Symbol.for('glovebox.start')]()", { filename: "node:cell" });
  session.connect();
  session.post("Runtime.evaluate", { expression: "globalThis" }, (_, reply) => {
    globalId = reply.result.objectId;
  });

  const load = Module.createRequire(`${process.cwd()}/cell.js`);
  globalThis.require = Object.assign((name) => (name === "glovebox_bridge" ? { call } : load(name)), load);
  Object.defineProperty(globalThis, "$import", {
    value: async (name) => (name === "glovebox_bridge" ? { call } : import(name)),
  });
  globalThis.display = (...values) => values.forEach((value) => fail && show(value, false));
  process.on("SIGINT", () => fail?.(interruption()));
  process.on("uncaughtException", (error) => (fail ? fail(error) : console.error(error)));
  process.on("exit", () => fail && fs.writeSync(3, lines.join("")));

  control.on("end", () => process.exit()).on("data", (data) => {
    unread = Buffer.concat([unread, data]);
    for (let end; unread.length >= 8 &&
         unread.length >= (end = 8 + parseInt(unread.toString("latin1", 0, 8), 16));) {
      fields.push(unread.toString("utf8", 8, end));
      unread = unread.subarray(end);
      if (fields.at(-2) === "") run(fields.splice(0));
    }
  });
})();
