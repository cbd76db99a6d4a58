// The calls that wait for a yes. Nothing that an approver needs is cut or folded away.

import { get } from "./api.js";
import { h } from "./dom.js";
import { commandLine, shortId } from "./format.js";
import { RUN_SCOPES, badge, button, empty, may, pager, runLink, time } from "./parts.js";

/**
 * @param {Approval} approval
 * @param {Tenant} caller
 */
function request(approval, caller) {
  const { command, source, code, url, truncated, ...rest } = approval.arguments ?? {};
  const text = Array.isArray(command) ? commandLine(command) : String(source ?? code ?? url ?? "");
  const hosts = approval.destinations.map(({ host, port }) => `${host}:${port}`);
  const extent = approval.run_classes.length ? "every command of the run" : "this call";
  const subject = `the request of run ${shortId(approval.run_id)}`;
  const path = `approvals/${approval.approval_id}`;
  const term = (/** @type {string} */ name, /** @type {Child} */ value) =>
    [h("dt", {}, name), h("dd", {}, value)];
  return h("article.card.approval", { "data-key": approval.approval_id },
    h("h2", {}, approval.tool, badge(approval.tenant_id), h("small", {}, time(approval.created_at))),
    text && h("pre", {}, text),
    (Boolean(truncated) || !approval.arguments) && h("p.warning", {},
      "The record does not hold all of this request. Deny it unless you know what it is."),
    h("dl", {},
      term("A yes opens", hosts.map((host) => h("code.host", {}, host))),
      approval.credentials.length > 0 && term("And lends", approval.credentials.join(", ")),
      term("For", approval.run_classes.length ? badge(extent, "waiting") : extent),
      Object.keys(rest).length > 0 && term("Arguments", h("code", {}, JSON.stringify(rest))),
      term("Run", may(caller, ...RUN_SCOPES) ? runLink(approval.run_id) : approval.run_id),
      term("Expires", time(approval.expires_at))),
    may(caller, "approve")
      ? h("div.buttons", {},
        button("button.danger", "Deny", {
          path: `${path}/deny`, subject, detail: text, done: `Denied ${subject}.`,
          question: `Deny ${subject}?`,
        }),
        button("button.primary", "Approve", {
          path: `${path}/approve`, subject, detail: text, done: `Approved ${subject}.`,
          question: `Let ${approval.tenant_id} reach ${hosts.join(", ")} for ${extent}?`,
        }))
      : h("p.note", {}, "To decide, sign in with a token that has the scope approve."));
}

/** @type {View} */
export const approvals = {
  title: "Approvals",
  scopes: [...RUN_SCOPES, "approve"],

  async load(place) {
    const { caller, query } = place;
    const page = await get("approvals", { state: "pending", cursor: query.cursor });
    return [
      // The oldest comes first, so that a new one moves no button from under a finger.
      page.approvals.reverse().map((approval) => request(approval, caller)),
      !page.approvals.length && empty("No approval is waiting",
        "A call that asks for the network appears here by itself. ",
        !may(caller, "operator") && `This token sees only the tenant ${caller.tenant_id}. ` +
          "To decide other tenants' requests, it needs the scopes approve and operator."),
      pager(place, page.next_cursor),
    ];
  },
};
