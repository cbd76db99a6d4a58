// Uploads a file, counts its words in a sandbox, and shows how a refusal looks.
// api.d.ts is generated from the server's /openapi.json, so the compiler checks every call here.
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

const client = createClient<paths, "application/json">({
  baseUrl: process.env.GLOVEBOX_URL,
  headers: { Authorization: `Bearer ${process.env.GLOVEBOX_TOKEN}` },
});

function orThrow<T>(reply: { data?: T; error?: { error: { message: string } } }): T {
  if (reply.data === undefined) throw new Error(reply.error?.error.message);
  return reply.data;
}

const run = orThrow(await client.POST("/v1/runs", { body: { labels: { example: "typescript" } } }));
const path = { run: run.run_id };
try {
  orThrow(
    await client.PUT("/v1/runs/{run}/files/{path}", {
      params: { path: { ...path, path: "notes/today.txt" } },
      body: "the quick brown fox\n",
      bodySerializer: (bytes) => bytes, // The client would otherwise send it as JSON.
    }),
  );

  const result = orThrow(
    await client.POST("/v1/runs/{run}/tools/sandbox.run_command", {
      params: { path },
      body: { command: ["sh", "-c", "wc -w <notes/today.txt | tee count"], timeout_seconds: 60 },
    }),
  );
  console.log(`Words: ${result.stdout.trim()}`);
  for (const file of result.files_changed) console.log(`${file.change} ${file.path}`);

  const { error } = await client.POST("/v1/runs/{run}/tools/workspace.read_text", {
    params: { path },
    body: { path: "missing.txt" },
  });
  console.log(`Reading missing.txt: ${error?.error.code}`);
} finally {
  orThrow(await client.POST("/v1/runs/{run}/finish", { params: { path } }));
}
