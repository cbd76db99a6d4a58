// One run: what it uses now, and all that it did.

import { get } from "./api.js";
import { h } from "./dom.js";
import { bytes, cpu } from "./format.js";
import {
  RUN_SCOPES, badge, card, labels, pager, quotaTile, runButtons, stateBadge, tile, time,
} from "./parts.js";

/** @param {RunEvent} event */
function entry(event) {
  const waits = ["running", "pending", "suspended", "approval_required"].includes(event.outcome);
  const tone = waits ? "waiting" : event.failed ? "bad" : "good";
  const at = new Date(event.at);
  return h(`li.${tone}`, { "data-key": `${event.id} ${event.kind === "run" && event.outcome}` },
    h("time", { datetime: event.at },
      at.toLocaleTimeString(), h("small", {}, at.toLocaleDateString())),
    h("div", {},
      h("h3", {}, event.title, badge(event.outcome, tone),
        event.outcome === "pending" && h("a", { href: "#/approvals" }, "Decide")),
      event.text && h("pre", {}, event.text),
      event.details.length > 0 && h("ul", {}, event.details.map((line) => h("li", {}, line)))));
}

/** @param {Usage} usage */
function tiles(usage) {
  const { limits } = usage.run;
  return h("div.tiles", {},
    quotaTile("CPU", usage.cpu_millicores, limits.cpu_millicores, cpu),
    quotaTile("Memory", usage.memory_bytes, limits.memory_bytes),
    quotaTile("Disk", usage.disk_bytes, limits.workspace_bytes),
    tile("Sent", bytes(usage.bytes_sent), h("small", {},
      `${bytes(usage.bytes_received)} received, ${usage.open_connections} connections open`)));
}

/** @type {View} */
export const timeline = {
  title: "Run",
  scopes: RUN_SCOPES,

  async load(place) {
    const page = await get("runs/RUN/timeline", { cursor: place.query.cursor }, place.id);
    const { run } = page;
    const [usage] = (await get("usage", { run: run.run_id })).usage;
    return [
      h("section.card.about", {},
        h("div", {},
          h("h2", {}, h("code", {}, run.run_id), stateBadge(run)),
          h("p.note", {}, `Tenant ${run.tenant_id}, image ${run.image}, started `,
            time(run.created_at)),
          h("div.labels", {}, labels(run))),
        runButtons(run, usage)),
      usage && tiles(usage),
      card("Timeline", "newest first", h("ol.timeline", {}, page.events.map(entry))),
      pager(place, page.next_cursor),
    ];
  },
};
