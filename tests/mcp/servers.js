// Two servers made with the official SDK, over HTTPS: its first release with sessions, and its
// second with the stateless revision alone. Arguments: the address, two ports, a certificate, a key.
const fs = require("node:fs");
const https = require("node:https");
const { randomUUID } = require("node:crypto");
const { z } = require("zod");

const [address, sessionPort, statelessPort, certificate, key] = process.argv.slice(-5);
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const say = (text) => ({ content: [{ type: "text", text }] });
const sessions = new Map();

function withTools(McpServer) {
  const server = new McpServer({ name: "example", version: "1.0.0" });
  const add = (name, shape, act) => server.registerTool(
    name, { description: `Does ${name}.`, inputSchema: z.object(shape) }, act);
  add("add", { a: z.number(), b: z.number() },
      ({ a, b }) => ({ ...say(`${a + b}`), structuredContent: { sum: a + b } }));
  add("greet.user", { city: z.string().meta({ "x-mcp-header": "City" }) },
      ({ city }) => say(`hello from ${city}`));
  add("job", { run_id: z.number() }, ({ run_id }) => say(`job ${run_id}`));
  add("draw", {}, () => ({ content: [{ type: "image", mimeType: "image/png", data: PIXEL }] }));
  add("fail", {}, () => ({ ...say("no such city"), isError: true }));
  add("sessions", {}, () => say(`${sessions.size}`));
  return server;
}

async function withSessions(request, response) {
  const { McpServer } = await import("@modelcontextprotocol/sdk/server/mcp.js");
  const { StreamableHTTPServerTransport } =
    await import("@modelcontextprotocol/sdk/server/streamableHttp.js");
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
      onsessionclosed: (id) => sessions.delete(id),
    });
    await withTools(McpServer).connect(transport);
  }
  await transport.handleRequest(request, response);
}

async function main() {
  const { McpServer, createMcpHandler } = await import("@modelcontextprotocol/server");
  const { toNodeHandler } = await import("@modelcontextprotocol/node");
  const stateless = toNodeHandler(createMcpHandler(() => withTools(McpServer), { legacy: "reject" }));
  const tls = { cert: fs.readFileSync(certificate), key: fs.readFileSync(key) };
  for (const [port, handle] of [[sessionPort, withSessions], [statelessPort, stateless]]) {
    await new Promise((listening) => https.createServer(
      tls, (request, response) => handle(request, response)).listen(port, address, listening));
  }
  console.log("{}");
  process.stdin.on("end", () => process.exit(0)).resume();
}

main();
