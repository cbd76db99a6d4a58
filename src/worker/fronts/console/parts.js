// What several views are made of.

import { queryString } from "./api.js";
import { meter } from "./charts.js";
import { h } from "./dom.js";
import { bytes, relative, shortId } from "./format.js";

export const RUN_SCOPES = ["sandbox.execute", "operator"];

/**
 * @param {Tenant} caller
 * @param {string[]} scopes Any one will do.
 */
export function may(caller, ...scopes) {
  return scopes.some((scope) => caller.scopes.includes(scope));
}

/**
 * @param {string} title
 * @param {string} note
 * @param {Child[]} content
 */
export function card(title, note, ...content) {
  return h("section.card", { "data-key": title },
    h("h2", {}, title, note && h("small", {}, note)), content);
}

/**
 * @param {string} name
 * @param {string} value
 * @param {Child[]} more
 */
export function tile(name, value, ...more) {
  return h("div.card.tile", {}, h("span", {}, name), h("b", {}, value), more);
}

/**
 * @param {string} name
 * @param {number} used
 * @param {number} most
 * @param {(amount: number) => string} show
 */
export function quotaTile(name, used, most, show = bytes) {
  return tile(name, show(used), meter(used, most), h("small", {}, `of ${show(most)}`));
}

/**
 * @param {string} headline
 * @param {Child[]} advice
 */
export function empty(headline, ...advice) {
  return h("div.card.empty", {}, h("h2", {}, headline), h("p", {}, advice));
}

/**
 * @param {string} text
 * @param {"good" | "bad" | "waiting" | "plain"} tone
 */
export function badge(text, tone = "plain") {
  return h(`span.badge.${tone}`, {}, text);
}

/** @param {Run} run */
export function stateBadge({ state }) {
  return badge(state, state === "active" ? "good" : state === "suspended" ? "waiting" : "plain");
}

/** @param {string} id */
export function runLink(id) {
  return h("a.id", { href: `#/runs/${encodeURIComponent(id)}`, title: id }, shortId(id));
}

/** @param {string} at */
export function time(at) {
  return h("time", { datetime: at, title: new Date(at).toLocaleString() }, relative(at));
}

/** @param {Run} run */
export function labels(run) {
  return Object.entries(run.labels).map(([name, value]) => {
    const label = `${name}=${value}`;
    return h("a.label", { href: `#/runs${queryString({ label })}`, title: label }, label);
  });
}

/**
 * main.js asks the question, posts to the path, and then says `done`.
 * @param {string} kind
 * @param {string} name
 * @param {{path: string, subject: string, question: string, detail: string, done: string}} action
 */
export function button(kind, name, { path, subject, question, detail, done }) {
  return h(kind, {
    "type": "button", "aria-label": `${name} ${subject}`, "data-key": path, "data-post": path,
    "data-question": question, "data-detail": detail, "data-done": done,
  }, name);
}

/**
 * @param {Run} run
 * @param {Usage | undefined} usage
 */
export function runButtons(run, usage) {
  const subject = `run ${shortId(run.run_id)}`;
  const detail = usage?.command ?? "";
  return h("div.buttons", {},
    usage?.running && button("button", "Interrupt", {
      path: `runs/${run.run_id}/interrupt`, subject, detail, done: `Interrupted ${subject}.`,
      question: `Kill the command of ${run.tenant_id}'s ${subject}? The run and its files stay.`,
    }),
    ["active", "suspended"].includes(run.state) && button("button.danger", "Cancel", {
      path: `runs/${run.run_id}/cancel`, subject, detail, done: `Cancelled ${subject}.`,
      question: `End ${run.tenant_id}'s ${subject}? Its sandbox and its files are destroyed.`,
    }));
}

/**
 * @param {string[]} headings
 * @param {Child} rows
 */
export function table(headings, rows) {
  return h("div.scrolls", {}, h("table", {},
    h("thead", {}, h("tr", {}, headings.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", {}, rows)));
}

/**
 * @param {Place} place
 * @param {string | null} next
 * @param {string} name Of the cursor in the address.
 */
export function pager({ path, query }, next, name = "cursor") {
  const to = (/** @type {string | null} */ cursor) =>
    ({ href: `#/${path}${queryString({ ...query, [name]: cursor })}` });
  return (next || query[name]) && h("nav.pager", { "aria-label": "Pages" },
    query[name] && h("a", to(null), "Newest"), next && h("a", to(next), "Older"));
}

/**
 * A text field of a form of filters.
 * @param {Place} place
 * @param {string} name
 * @param {string} label
 * @param {string} placeholder
 */
export function field(place, name, label, placeholder) {
  return h("label", {}, label,
    h("input", { name, placeholder, value: place.query[name], spellcheck: "false" }));
}

/** @param {Survey} survey */
export function unmeasured(survey) {
  return !survey.measured && h("p.warning", {},
    "No executor answers, so nothing is measured. See the server's log, or run glovebox doctor.");
}
