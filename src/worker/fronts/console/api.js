// The public API. The token lives in this tab's session storage, and there is no cookie.

const TOKEN = "glovebox-token";
const TIMEOUT_MS = 90000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  if (token) sessionStorage.setItem(TOKEN, encodeURIComponent(token.trim()));
  else sessionStorage.removeItem(TOKEN);
}

/**
 * Starts with "?", and leaves out what is empty.
 * @param {Query} query
 */
export function queryString(query) {
  const pairs = Object.entries(query).filter(([, value]) => value || value === 0);
  const text = pairs.map((pair) => pair.map((part) => encodeURIComponent(String(part))).join("="));
  return text.length ? `?${text.join("&")}` : "";
}

/**
 * @param {string} method
 * @param {string} target Relative, so that the console also works under a proxy's prefix.
 */
async function send(method, target) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` };
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), TIMEOUT_MS);
  const reply = await fetch(target, { method, headers, signal: stop.signal, redirect: "error" })
    .catch(() => null);
  clearTimeout(timer);
  if (!reply) {
    throw new ApiError(0, "The server does not answer. Check that it is running, and so is " +
      "glovebox console if you used that.");
  }
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw new ApiError(reply.status, `The server says: ${body?.error?.message ?? reply.status}.`);
}

/**
 * @template {keyof Replies} Route
 * @param {Route} route
 * @param {Query} query
 * @param {string} run
 * @returns {Promise<Replies[Route]>}
 */
export async function get(route, query = {}, run = "") {
  const path = route.replace("RUN", encodeURIComponent(run));
  return (await send("GET", `v1/${path}${queryString(query)}`)).json();
}

/** @param {string} path */
export async function post(path) {
  await send("POST", `v1/${path}`);
}

/**
 * A function that gives a metric's values by its last label, or by "" if it has none.
 * @returns {Promise<(name: string) => Map<string, number>>}
 */
export async function getMetrics() {
  const text = await (await send("GET", "metrics")).text();
  const lines = [...text.matchAll(/^glovebox_(\w+)(?:\{.*?"([^"]*)"\})? (\S+)$/gm)];
  return (name) => {
    const values = new Map();
    for (const [, metric, label = "", value] of lines) {
      if (metric === name) values.set(label, (values.get(label) ?? 0) + Number(value));
    }
    return values;
  };
}
