// Signing in, choosing the view from the address, keeping it fresh, and carrying out its buttons.
// No address makes anything happen: only a button does, after a question.

import { ApiError, get, hasToken, post, queryString, setToken } from "./api.js";
import { approvals } from "./approvals.js";
import { byId, h, update } from "./dom.js";
import { overview } from "./overview.js";
import { empty, may } from "./parts.js";
import { runs } from "./runs.js";
import { storage } from "./storage.js";
import { timeline } from "./timeline.js";

const REFRESH_MS = 2000;
const RESULT_MS = 8000;
const VIEWS = new Map(Object.entries({ overview, runs, approvals, storage }));

/** Rises whenever the page changes, so that a late reply is dropped. */
let turn = 0;
let refresh = () => {};
let resultTimer = 0;

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {string} problem */
function showProblem(problem) {
  update(byId("problem"), problem && h("p.warning", {}, problem));
}

/** @param {string} title */
function startPage(title) {
  document.title = `${title} · Glovebox`;
  update(byId("title"), title);
  byId("filters").replaceChildren();
  byId("view").replaceChildren(h("p.empty", {}, "Loading…"));
  showProblem("");
}

/** @param {string} problem */
function showSignIn(problem) {
  setToken(null);
  refresh = () => {};
  startPage("Sign in");
  showProblem(problem);
  update(byId("views"), null);
  update(byId("caller"), null);
  const form = h("form.card.sign-in", {},
    h("label", {}, "API token",
      h("input", { id: "token", type: "password", required: true, autocomplete: "off" })),
    h("button.primary", {}, "Sign in"),
    h("p.note", {}, "The token stays in this tab. A tenant's token shows that tenant. To see and " +
      "approve for all tenants, make one on the server:"),
    h("pre", {}, "sudo glovebox token create --tenant ops --scope operator --scope approve"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    setToken(/** @type {HTMLInputElement} */ (byId("token")).value);
    navigate();
  });
  byId("view").replaceChildren(form);
  byId("token").focus();
}

/**
 * Runs `load` now and every two seconds until the page changes, and shows what it gives.
 * @param {() => Promise<() => void>} load
 */
async function keepLoading(load) {
  const mine = ++turn;
  refresh = () => keepLoading(load);
  for (let first = true; mine === turn; first = false) {
    try {
      const show = first || !document.hidden ? await load() : null;
      if (mine !== turn) return;
      if (show) showProblem("");
      show?.();
    } catch (error) {
      if (mine !== turn) return;
      const status = error instanceof ApiError ? error.status : 0;
      if (status === 401) return showSignIn(messageOf(error));
      const lasts = status >= 400 && status < 500;
      showProblem(`${messageOf(error)} ${lasts ? "Check the address and the filters."
        : "The console keeps trying, and what it shows may be out of date."}`);
      byId("view").querySelector(":scope > p.empty")?.remove();
      if (lasts) return;
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

/**
 * @param {View} view
 * @param {Place} place
 */
function showFilters(view, place) {
  const fields = view.filters?.(place);
  if (!fields) return;
  const form = /** @type {HTMLFormElement} */ (h("form", {}, fields, h("button", {}, "Apply")));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const { id, ...query } = Object.fromEntries(
      [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
    location.hash = `#/${place.path}${id ? `/${encodeURIComponent(id)}` : queryString(query)}`;
  });
  byId("filters").append(form);
}

/** @param {Tenant} caller */
function showView(caller) {
  const [path, search] = location.hash.replace(/^#\/?/, "").split("?");
  const offered = [...VIEWS].filter(([, view]) => may(caller, ...view.scopes));
  const [asked, id = ""] = path.split("/");
  const [name, listed] = offered.find(([key]) => key === asked) ?? offered[0] ?? [];
  const view = listed === runs && id ? timeline : listed;
  update(byId("views"), offered.map(([key, { title }]) =>
    h("a", { "href": `#/${key}`, "aria-current": key === name && "page" }, title)));
  update(byId("caller"), [
    h("span", {}, may(caller, "operator") ? "All tenants" : `Tenant ${caller.tenant_id}`),
    h("button", { id: "sign-out", type: "button" }, "Sign out"),
  ]);
  startPage(view?.title ?? "Console");
  if (!view) {
    turn++;
    update(byId("view"), empty("This token can see nothing here",
      "Sign in with one that has the scope sandbox.execute, artifact.read, approve or operator."));
    return;
  }
  const place = { path, id, query: Object.fromEntries(new URLSearchParams(search)), caller };
  showFilters(view, place);
  keepLoading(async () => {
    const content = await view.load(place);
    return () => update(byId("view"), content);
  });
}

function navigate() {
  const given = location.hash.match(/^#token=(\w+)$/);
  if (given) {
    setToken(given[1]);
    history.replaceState(null, "", location.pathname);
  }
  turn++;
  if (!hasToken()) return showSignIn("");
  keepLoading(async () => {
    const caller = await get("tenant");
    return () => showView(caller);
  });
}

/**
 * @param {HTMLElement} button
 * @returns {Promise<boolean>}
 */
function ask(button) {
  const { question, detail } = button.dataset;
  const dialog = /** @type {HTMLDialogElement} */ (byId("question"));
  const back = h("button", { type: "button", autofocus: true }, "Back");
  const yes = h("button", { type: "button", id: "yes", class: button.className },
    `Yes, ${button.textContent?.toLowerCase()}`);
  back.addEventListener("click", () => dialog.close());
  yes.addEventListener("click", () => dialog.close("yes"));
  dialog.replaceChildren(h("div", {},
    h("h2", { id: "asked" }, question), detail && h("pre", {}, detail),
    h("div.buttons", {}, back, yes)));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

/** @param {HTMLElement} button */
async function act(button) {
  const { post: path = "", done } = button.dataset;
  if (!await ask(button)) return;
  clearTimeout(resultTimer);
  update(byId("result"), h("p", {}, "Working…"));
  const result = await post(path).then(
    () => h("p", {}, done), (error) => h("p.warning", {}, messageOf(error)));
  update(byId("result"), result);
  resultTimer = setTimeout(() => update(byId("result"), null), RESULT_MS);
  refresh();
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  if (target.dataset.post) act(target);
  if (target.id === "sign-out") {
    setToken(null);
    location.reload();
  }
});
addEventListener("hashchange", () => {
  byId("title").focus();
  navigate();
});
navigate();
