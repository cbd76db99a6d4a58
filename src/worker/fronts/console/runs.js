// The runs, with the busiest sandboxes first. It holds one page, however many runs there are.

import { get } from "./api.js";
import { meter } from "./charts.js";
import { h } from "./dom.js";
import { bytes, cpu, number } from "./format.js";
import {
  RUN_SCOPES, empty, field, labels, may, pager, runButtons, runLink, stateBadge, table, time,
  unmeasured,
} from "./parts.js";

const PAGE = 50;
const BUSIEST = 100;
const OPEN = "active,suspended";
const STATES = [
  [OPEN, "Not ended"], ["active", "Active"], ["suspended", "Suspended"], ["finished", "Finished"],
  ["cancelled", "Cancelled"], ["expired", "Expired"], [`${OPEN},finished,cancelled,expired`, "Any"],
];

/**
 * @param {Run} run
 * @param {Usage | undefined} usage
 */
function row(run, usage) {
  const { limits } = run;
  return h("tr", { "data-key": run.run_id },
    h("td", {}, runLink(run.run_id), h("small", {}, run.tenant_id)),
    h("td", {}, stateBadge(run), h("small", {}, time(run.created_at))),
    h("td.wide", {},
      usage?.command &&
        h(usage.running ? "code.line" : "code.line.ended", { title: usage.command }, usage.command),
      h("div.labels", {}, labels(run))),
    h("td.figure", {}, usage &&
      [cpu(usage.cpu_millicores), meter(usage.cpu_millicores, limits.cpu_millicores)]),
    h("td.figure", {}, usage &&
      [bytes(usage.memory_bytes), meter(usage.memory_bytes, limits.memory_bytes)]),
    h("td.figure", {}, usage &&
      [bytes(usage.disk_bytes), meter(usage.disk_bytes, limits.workspace_bytes)]),
    h("td.figure", {}, usage &&
      [`${bytes(usage.bytes_sent)} out`, h("small", {}, `${bytes(usage.bytes_received)} in`)]),
    h("td", {}, runButtons(run, usage)));
}

/**
 * While somebody is reaching for a row's button, the rows keep their order.
 * @param {Run[]} runs
 */
function steady(runs) {
  const reached = document.querySelector("tbody .buttons:hover, tbody :focus-visible");
  const before = [...reached?.closest("tbody")?.children ?? []];
  const places = new Map(before.map((tr, index) => [tr.getAttribute("data-key"), index]));
  const placeOf = (/** @type {Run} */ run) => places.get(run.run_id) ?? places.size;
  return runs.sort((a, b) => placeOf(a) - placeOf(b));
}

/** @type {View} */
export const runs = {
  title: "Runs",
  scopes: RUN_SCOPES,

  filters: (place) => [
    h("label", {}, "State", h("select", { name: "state" }, STATES.map(([value, name]) =>
      h("option", { value, selected: value === place.query.state }, name)))),
    may(place.caller, "operator") && field(place, "tenant", "Tenant", "any"),
    field(place, "label", "Label", "NAME=VALUE"),
    field(place, "id", "Go to a run", "start or end of its id"),
  ],

  async load(place) {
    const { state = OPEN, tenant, label, cursor } = place.query;
    const [page, survey] = await Promise.all([
      get("runs", { state, tenant, label, cursor, limit: PAGE }),
      get("usage", { tenant, limit: BUSIEST }),
    ]);
    const usages = new Map(survey.usage.map((usage) => [usage.run.run_id, usage]));
    const busiest = survey.usage.map((usage) => usage.run).filter((run) =>
      !cursor && state.split(",").includes(run.state) &&
      (!label || Object.entries(run.labels).some((pair) => pair.join("=") === label)));
    const shown = new Map([...busiest, ...page.runs].map((run) => [run.run_id, run]));
    if (!shown.size) {
      return [
        page.next_cursor
          ? empty("No run matches so far", "Choose Older to look further back.")
          : empty("No run matches", "Change the filters, or start a run with ",
            h("code", {}, "glovebox start"), "."),
        pager(place, page.next_cursor),
      ];
    }
    return [
      unmeasured(survey),
      h("p.note", { "data-key": "totals" }, `Sandboxes: ${number(survey.sandboxes)}, using ` +
        `${cpu(survey.cpu_millicores)} CPU and ${bytes(survey.memory_bytes)}. ` +
        "The busiest come first, and then the newest runs."),
      h("div.card.flush", {},
        table(["Run", "State", "Command and labels", "CPU", "Memory", "Disk", "Traffic", "Actions"],
          steady([...shown.values()]).map((run) => row(run, usages.get(run.run_id))))),
      pager(place, page.next_cursor),
    ];
  },
};
