// The state of the whole server for an operator, and of its own part for a tenant.

import { get, getMetrics } from "./api.js";
import { histogram, history, meter, ranking } from "./charts.js";
import { h } from "./dom.js";
import { bytes, cpu, duration, number } from "./format.js";
import {
  RUN_SCOPES, badge, card, may, quotaTile, runLink, table, tile, unmeasured,
} from "./parts.js";

const HISTORY_MS = 15 * 60 * 1000;
const LATENCY_BOUNDS = [0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];
const RECENT_CALLS = 200;
const NO_KILLS = "No command has been killed.";
const NO_REFUSALS = "Nothing has been refused.";

/** @type {[number, number][]} */
let sandboxCounts = [];

/** @param {Survey} survey */
function sandboxes(survey) {
  const now = Date.now();
  sandboxCounts = sandboxCounts.filter(([time]) => time > now - HISTORY_MS);
  sandboxCounts.push([now, survey.sandboxes]);
  return card("Sandboxes", "while this page is open", history(sandboxCounts, number));
}

/** @param {Survey} survey */
function busiest(survey) {
  return card("Busiest runs", "", survey.usage.length
    ? table(["Run", "Command", "CPU"], survey.usage.map((usage) =>
      h("tr", { "data-key": usage.run.run_id },
        h("td", {}, runLink(usage.run.run_id)),
        h("td.wide", {}, h("code.line", {}, usage.command)),
        h("td", {}, cpu(usage.cpu_millicores)))))
    : h("p.empty", {}, "No run has a sandbox. Try glovebox run echo hello."));
}

/** @param {Map<string, number>} buckets As Prometheus has them: each holds those before it too. */
function latency(buckets) {
  const counts = [...LATENCY_BOUNDS, "+Inf"].map((bound) => buckets.get(String(bound)) ?? 0);
  const names = [...LATENCY_BOUNDS.map(duration), "more"];
  return buckets.size
    ? histogram(counts.map((count, i) => [names[i], count - (counts[i - 1] ?? 0)]))
    : h("p.empty", {}, "No sandbox has been started yet.");
}

/** @param {Executor} executor */
function executorRow({ address, state, sandboxes: count, max_sandboxes: most, error }) {
  const tone = state === "ready" ? "good" : state === "unreachable" ? "bad" : "waiting";
  return h("tr", { "data-key": address },
    h("td", {}, address),
    h("td", {}, badge(state, tone)),
    h("td", {}, `${number(count)} of ${number(most)}`),
    h("td.wide", {}, error ?? meter(count, most)));
}

/** @param {Survey} survey */
async function ofServer(survey) {
  const [metric, { executors }] = await Promise.all([getMetrics(), get("executors")]);
  const sum = (/** @type {string} */ name) => [...metric(name).values()].reduce((a, b) => a + b, 0);
  const named = (/** @type {string} */ kind, /** @type {string} */ name) => [...metric(name)]
    .map(([label, count]) => /** @type {[string, number]} */ ([`${kind}: ${label}`, count]));
  const local = {
    address: "This host", sandboxes: sum("sandboxes"), max_sandboxes: sum("sandboxes_max"),
    state: !sum("executor_up") ? "unreachable" : sum("draining") ? "draining" : "ready", error: null,
  };
  const since = "since this worker started";
  return [
    h("div.tiles", {},
      tile("Active runs", number(sum("runs_active")), h("a", { href: "#/runs" }, "See the runs")),
      quotaTile("Sandboxes", survey.sandboxes, local.max_sandboxes, number),
      tile("CPU", cpu(survey.cpu_millicores), h("small", {}, "100% is one processor")),
      tile("Memory", bytes(survey.memory_bytes), h("small", {}, "of all sandboxes")),
      tile("Waiting for approval", number(sum("approvals_pending")),
        h("a", { href: "#/approvals" }, "See the requests"))),
    h("div.grid", {},
      sandboxes(survey),
      card("Start latency", `starts that took up to each time, ${since}`, latency(metric("provision_seconds_bucket"))),
      card("Kill reasons", since, ranking(metric("command_kills_total"), NO_KILLS)),
      card("Refusals", since, ranking(
        [...named("egress", "egress_refusals_total"), ...named("limit", "tenant_refusals_total")],
        NO_REFUSALS)),
      busiest(survey),
      card("Executors", `Glovebox ${[...metric("build_info").keys()]}`,
        table(["Executor", "State", "Sandboxes", "Load"],
          (executors.length ? executors : [local]).map(executorRow)))),
  ];
}

/** @param {(string | null)[]} names */
function tally(names) {
  const counts = new Map();
  for (const name of names) {
    if (name && name !== "ok") counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  return counts;
}

/** @param {Survey} survey */
async function ofTenant(survey) {
  const [{ usage, settings }, { calls }] =
    await Promise.all([get("tenant"), get("audit", { limit: RECENT_CALLS })]);
  const since = `in your last ${number(calls.length)} calls`;
  return [
    h("div.tiles", {},
      quotaTile("Runs", usage.runs, settings.max_runs, number),
      settings.max_sandboxes
        ? quotaTile("Sandboxes", survey.sandboxes, settings.max_sandboxes, number)
        : tile("Sandboxes", number(survey.sandboxes)),
      tile("CPU", cpu(survey.cpu_millicores), h("small", {}, "100% is one processor")),
      tile("Memory", bytes(survey.memory_bytes), h("small", {}, "of your sandboxes"))),
    h("div.grid", {},
      sandboxes(survey),
      busiest(survey),
      card("Kill reasons", since, ranking(tally(calls.map((call) => call.killed_by)), NO_KILLS)),
      card("Refusals", since, ranking(tally(calls.map((call) => call.outcome)), NO_REFUSALS))),
  ];
}

/** @type {View} */
export const overview = {
  title: "Overview",
  scopes: RUN_SCOPES,

  async load({ caller }) {
    const survey = await get("usage", { limit: 4 });
    return [unmeasured(survey), await (may(caller, "operator") ? ofServer : ofTenant)(survey)];
  },
};
