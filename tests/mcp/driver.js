// Lets a test drive an official client. Each line of stdin is an order, {id, method, argument,
// progress} or {abort: id}, and each line of stdout is {id} with a result, an error or progress.
const readline = require("node:readline");

const settings = JSON.parse(process.env.DRIVER_SETTINGS);
const packages = {
  1: () => ({
    ...require("@modelcontextprotocol/sdk/client/index.js"),
    ...require("@modelcontextprotocol/sdk/client/stdio.js"),
    ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
  }),
  2: () => ({
    ...require("@modelcontextprotocol/client"),
    ...require("@modelcontextprotocol/client/stdio"),
  }),
};
const { Client, StdioClientTransport, StreamableHTTPClientTransport } = packages[settings.major]();
const client = new Client({ name: "test", version: "1" }, settings.options);
const aborters = new Map();
const say = (message) => console.log(JSON.stringify(message));

async function obey({ id, method, argument, progress }) {
  aborters.set(id, new AbortController());
  const options = {
    signal: aborters.get(id).signal,
    timeout: 120000,
    onprogress: progress ? (update) => say({ id, progress: update }) : undefined,
  };
  const takesSchema = settings.major === 1 && method === "callTool";
  try {
    say({ id, result: await client[method](argument, ...(takesSchema ? [undefined] : []), options) });
  } catch (error) {
    say({ id, error: { code: error.code, message: error.message } });
  }
}

async function main() {
  await client.connect(settings.url ? new StreamableHTTPClientTransport(new URL(settings.url))
                                    : new StdioClientTransport(settings.stdio));
  client.onerror = (error) => console.error(`client error: ${error.message}`);
  say({ id: 0, result: { revision: client.getNegotiatedProtocolVersion?.() } });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const order = JSON.parse(line);
    if (order.abort) aborters.get(order.abort).abort();
    else obey(order);
  }
  client.onerror = undefined;
  await client.close();
}

main();
