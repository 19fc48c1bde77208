// Shows one page of one table, and follows it with blocking reads. The address holds which.

import { TABLES, element } from "./tables.js";

/** Between two answers, so that a busy table costs its server little. */
const PAUSE_MS = 1000;
const WAIT_S = 5;
/** A server that is frozen or cut off closes no connection. */
const PATIENCE_MS = (WAIT_S + 5) * 1000;
const TYPING_MS = 200;

/**
 * @typedef {{table: string, search: string, offset: number}} Place
 * @typedef {{Total: number, PageSize: number, Rows: import("./tables.js").Row[]}} Page
 */

/** @type {(id: string) => HTMLInputElement} */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {(ms: number) => Promise<void>} */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Aborted to end the requests of the place that was shown last. */
let following = new AbortController();

/** @returns {Place} */
function currentPlace() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const table = Object.keys(TABLES).find((name) => name === asked.get("table")) || "services";
  return { table, search: asked.get("search") || "", offset: Math.max(0, parseInt(asked.get("offset") || "") || 0) };
}

/** @type {(place: Place) => URLSearchParams} */
const parameters = ({ table, search, offset }) => new URLSearchParams({ table, search, offset: `${offset}` });

/** @type {(change: Partial<Place>) => void} */
function go(change) {
  location.replace(`#${parameters({ ...currentPlace(), ...change })}`);
}

/** @type {(text: string) => void} */
function notify(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = text === "";
  document.body.classList.toggle("outdated", text !== "");
}

/** @type {(place: Place, page: Page) => void} */
function show({ table, offset }, { Total, PageSize, Rows }) {
  if (offset > 0 && Rows.length === 0) return go({ offset: Math.max(0, Math.ceil(Total / PageSize) - 1) * PageSize });
  const columns = Object.values(TABLES[table].columns);
  byId("rows").replaceChildren(...Rows.map((row) => element("tr", {}, ...columns.map((cell) => element("td", {}, cell(row))))));
  const [first, last, all] = [offset + 1, offset + Rows.length, Total].map((count) => count.toLocaleString("en"));
  byId("count").textContent = Total === 0 ? "None" : `${first}-${last} of ${all}`;
  byId("previous").disabled = offset === 0;
  byId("previous").onclick = () => go({ offset: Math.max(0, offset - PageSize) });
  byId("next").disabled = offset + PageSize >= Total;
  byId("next").onclick = () => go({ offset: offset + PageSize });
}

/** @type {(url: string, ended: AbortSignal) => Promise<{response: Response, text: string}>} */
async function ask(url, ended) {
  const attempt = new AbortController();
  const abort = () => attempt.abort();
  const timer = setTimeout(abort, PATIENCE_MS);
  ended.addEventListener("abort", abort);
  try {
    const headers = { "X-Muster-Token": sessionStorage.getItem("token") || "" };
    const response = await fetch(url, { headers, signal: attempt.signal, cache: "no-store" });
    return { response, text: await response.text() };
  } finally {
    clearTimeout(timer);
    ended.removeEventListener("abort", abort);
  }
}

/** @type {(place: Place, ended: AbortSignal) => Promise<void>} */
async function follow(place, ended) {
  let [index, shown] = ["0", ""];
  while (!ended.aborted) {
    const answer = await ask(`rows?${parameters(place)}&index=${index}&wait=${WAIT_S}s`, ended).catch(() => null);
    if (ended.aborted) return;
    index = (answer && answer.response.ok && answer.response.headers.get("X-Nomad-Index")) || "0";
    if (answer === null) {
      notify("The cluster is lost: this server does not answer. What is shown may be old.");
    } else if (answer.response.status === 403) {
      clear();
      shown = "";
      notify(`${answer.text}. Enter a token that may read this.`);
    } else if (!answer.response.ok) {
      notify(`${answer.response.status === 503 ? "The cluster is lost. " : ""}${answer.text}. What is shown may be old.`);
    } else {
      const hasLeader = answer.response.headers.get("X-Nomad-KnownLeader") !== "false";
      notify(hasLeader ? "" : "The cluster is lost: this server knows no leader.");
      // Drawing the same again would undo a selection.
      if (answer.text !== shown) show(place, JSON.parse(answer.text));
      shown = answer.text;
    }
    await sleep(PAUSE_MS);
  }
}

function clear() {
  byId("rows").replaceChildren();
  byId("count").textContent = "";
  byId("previous").disabled = byId("next").disabled = true;
}

function start() {
  const place = currentPlace();
  following.abort();
  following = new AbortController();
  const tabs = Object.entries(TABLES).map(([name, { title }]) =>
    element("a", { href: `#table=${name}`, ...(name === place.table ? { "aria-current": "page" } : {}) }, title));
  byId("tabs").replaceChildren(...tabs);
  byId("headings").replaceChildren(...Object.keys(TABLES[place.table].columns).map((name) => element("th", {}, name)));
  if (document.activeElement !== byId("search")) byId("search").value = place.search;
  clear();
  follow(place, following.signal);
}

let typing = 0;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => go({ search: byId("search").value.trim(), offset: 0 }), TYPING_MS);
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  // A header can hold nothing else, and no secret does.
  sessionStorage.setItem("token", byId("token").value.replace(/[^!-~]/g, ""));
  byId("token").value = "";
  start();
};
byId("cluster").textContent = location.host;
addEventListener("hashchange", start);
start();
