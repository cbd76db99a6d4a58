// Artifacts and snapshots. Their contents are never loaded, since a sandbox wrote them.

import { get, getMetrics, queryString } from "./api.js";
import { meter } from "./charts.js";
import { h } from "./dom.js";
import { bytes, shortId } from "./format.js";
import { RUN_SCOPES, card, field, may, pager, quotaTile, runLink, table, time } from "./parts.js";

const PAGE = 25;
const HEADINGS = ["Id", "Name", "Kind", "Size", "Tenant", "Run", "Created", "Expires"];

/**
 * @param {Stored} stored
 * @param {string} id
 * @param {string} name
 * @param {string} kind
 * @param {number} size
 */
function row(stored, id, name, kind, size) {
  return h("tr", { "data-key": id },
    h("td", {}, h("code", { title: id }, shortId(id))),
    h("td.wide", {}, h("code.line", { title: name }, name)),
    h("td", {}, kind),
    h("td", {}, bytes(size)),
    h("td", {}, stored.tenant_id),
    h("td", {}, stored.run_id && runLink(stored.run_id)),
    h("td", {}, time(stored.created_at)),
    h("td", {}, stored.expires_at ? time(stored.expires_at) : "never"));
}

async function allTenants() {
  const metric = await getMetrics();
  const kinds = [metric("artifact_bytes"), metric("snapshot_bytes")];
  const sizes = (/** @type {string} */ tenant) => kinds.map((kind) => kind.get(tenant) ?? 0);
  const total = (/** @type {string} */ tenant) => sizes(tenant).reduce((a, b) => a + b);
  const tenants = [...new Set(kinds.flatMap((kind) => [...kind.keys()]))]
    .sort((a, b) => total(b) - total(a)).slice(0, PAGE);
  return tenants.length > 0 && card("By tenant", "the largest first",
    table(["Tenant", "Artifacts", "Snapshots", "Share"], tenants.map((tenant) => h("tr", {},
      h("td", {}, h("a", { href: `#/storage${queryString({ tenant })}` }, tenant)),
      sizes(tenant).map((size) => h("td", {}, bytes(size))),
      h("td.wide", {}, meter(total(tenant), total(tenants[0]), false))))));
}

/** @param {string | undefined} tenant */
async function oneTenant(tenant) {
  const { usage, settings } = await get("tenant", { tenant });
  return h("div.tiles", {},
    quotaTile("Artifacts", usage.artifact_bytes, settings.artifact_bytes),
    quotaTile("Snapshots", usage.snapshot_bytes, settings.snapshot_bytes));
}

/** @param {Place} place */
async function artifacts(place) {
  const { tenant, artifacts: cursor } = place.query;
  const page = await get("artifacts", { tenant, cursor, limit: PAGE });
  return card("Artifacts", "newest first",
    page.artifacts.length
      ? table(HEADINGS, page.artifacts.map((one) =>
        row(one, one.artifact_id, one.filename, one.origin, one.size_bytes)))
      : h("p.empty", {}, "There is none here. A run keeps a file with the tool artifact.export."),
    pager(place, page.next_cursor, "artifacts"));
}

/** @param {Place} place */
async function snapshots(place) {
  const { tenant, snapshots: cursor } = place.query;
  const page = await get("snapshots", { tenant, cursor, limit: PAGE });
  return card("Snapshots", "newest first",
    page.snapshots.length
      ? table(HEADINGS, page.snapshots.map((one) =>
        row(one, one.snapshot_id, one.name ?? "", one.memory ? "memory" : "files", one.byte_count)))
      : h("p.empty", {}, "There is none here. Take one with glovebox snapshot create RUN."),
    pager(place, page.next_cursor, "snapshots"));
}

/** @type {View} */
export const storage = {
  title: "Storage",
  scopes: [...RUN_SCOPES, "artifact.read"],

  filters: (place) => may(place.caller, "operator") && field(place, "tenant", "Tenant", "any"),

  load(place) {
    const { caller, query } = place;
    return Promise.all([
      may(caller, "operator") && !query.tenant ? allTenants() : oneTenant(query.tenant),
      may(caller, "artifact.read", "operator") && artifacts(place),
      may(caller, ...RUN_SCOPES) && snapshots(place),
    ]);
  },
};
