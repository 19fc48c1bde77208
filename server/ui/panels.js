// The parts of a view that keep themselves up to date. Each stops when its view's signal ends.

import { follow, readUrl } from "./api.js";
import { element, number, redraw, table } from "./dom.js";
import { COLUMNS } from "./tables.js";

const TYPING_MS = 200;
const EVENTS_SHOWN = 20;
const CAN_FAIL = ["services", "instances", "nodes"];

/**
 * @typedef {import("./dom.js").Row} Row
 * @typedef {import("./dom.js").Content} Content
 */

/** The address holds the view, and the search and the page of each table. */
export const place = () => new URLSearchParams(location.hash.slice(1));

/** @type {(change: Record<string, string>) => void} */
function amendPlace(change) {
  const amended = place();
  Object.entries(change).forEach(([name, value]) => (value === "" ? amended.delete(name) : amended.set(name, value)));
  location.replace(`#${amended}`);
}

/**
 * Shows what `draw` makes of each new answer, or why there is none. `observe` also gets the answers that repeat.
 * @type {(url: () => string, draw: (data: Row) => Content[], ended: AbortSignal, observe?: (data: Row) => void) => HTMLElement}
 */
export function live(url, draw, ended, observe = () => {}) {
  const body = element("div", {}, element("p", { class: "faint" }, "Loading"));
  let shown = "";
  follow(url, ({ status, text }) => {
    // What was shown last is worth more than an error, and the notice says that it may be old.
    const isLost = status === 0 || status === 503;
    body.classList.toggle("outdated", isLost);
    if (isLost) return;
    const data = status === 200 ? JSON.parse(text) : null;
    if (data) observe(data);
    const advice = status === 403 ? ". Enter a token that may read this." : "";
    const drawn = element("div", {}, ...(data ? draw(data) : [element("p", { class: "refusal" }, text + advice)]));
    // Drawing the same again would undo a selection.
    const markup = new XMLSerializer().serializeToString(drawn);
    if (markup !== shown) redraw(body, drawn);
    shown = markup;
  }, ended);
  return body;
}

/** @type {(id: string, title: string, ...children: Content[]) => HTMLElement} */
export const section = (id, title, ...children) => element("section", { id }, title === "" ? "" : element("h2", {}, title), ...children);

/**
 * @typedef {object} TableOptions
 * @property {string} [title] A table with a title is one of several, and has its name before its part of the address.
 * @property {Record<string, string>} [scope] The service, node or module whose rows it has.
 * @property {string} [without] A column that would say the same in every row.
 * @property {(page: Row) => void} [observe]
 */

/**
 * A table that the server searches and pages.
 * @type {(name: string, ended: AbortSignal, options?: TableOptions) => HTMLElement}
 */
export function pagedTable(name, ended, { title = "", scope = {}, without = "", observe = () => {} } = {}) {
  /** @type {(setting: string) => string} */
  const key = (setting) => (title === "" ? setting : `${name}-${setting}`);
  /** @type {(setting: string) => string} */
  const get = (setting) => place().get(key(setting)) || "";
  const offset = () => Math.max(0, parseInt(get("offset")) || 0);
  /** @type {(rows: number) => void} */
  const goTo = (rows) => amendPlace({ [key("offset")]: rows > 0 ? `${rows}` : "" });

  /** @type {(tag: string, attributes: Record<string, string>, ...children: Content[]) => HTMLInputElement} */
  const control = (...parts) => /** @type {HTMLInputElement} */ (element(...parts));
  const search = control("input", { type: "search", placeholder: "Search", "aria-label": `Search ${name}`, maxlength: "200" });
  const failing = control("input", { type: "checkbox" });
  const count = element("span", { class: "count faint", role: "status" });
  const previous = control("button", { class: "previous" }, "Previous");
  const next = control("button", { class: "next" }, "Next");
  const pager = element("span", { class: "buttons", hidden: "" }, previous, next);
  const onlyFailing = CAN_FAIL.includes(name) ? element("label", {}, failing, " Only failing") : "";
  const controls = element("div", { class: "controls" }, search, onlyFailing, count, pager);

  let typing = 0;
  search.oninput = () => {
    clearTimeout(typing);
    const text = search.value.trim();
    typing = setTimeout(() => amendPlace({ [key("search")]: text, [key("offset")]: "" }), TYPING_MS);
  };
  ended.addEventListener("abort", () => clearTimeout(typing));
  failing.onchange = () => amendPlace({ [key("failing")]: failing.checked ? "true" : "", [key("offset")]: "" });

  const columns = Object.fromEntries(Object.entries(COLUMNS[name]).filter(([heading]) => heading !== without));
  /** @type {(page: Row) => Content[]} */
  function draw({ Total, PageSize, Rows }) {
    const first = offset();
    if (first > 0 && Rows.length === 0) goTo((Math.ceil(Total / PageSize) - 1) * PageSize);
    if (document.activeElement !== search) search.value = get("search");
    failing.checked = get("failing") !== "";
    const range = Total === 0 ? "None" : `${number(first + 1)}-${number(first + Rows.length)} of ${number(Total)}`;
    if (count.textContent !== range) count.textContent = range;
    pager.hidden = Total <= PageSize && first === 0;
    previous.disabled = first === 0;
    previous.onclick = () => goTo(first - PageSize);
    next.disabled = first + PageSize >= Total;
    next.onclick = () => goTo(first + PageSize);
    return Rows.length === 0 ? [] : [table(columns, Rows)];
  }
  const url = () => readUrl("rows", { table: name, ...scope, search: get("search"), offset: `${offset()}`, failing: `${get("failing") !== ""}` });
  return section(name, title, controls, live(url, draw, ended, observe));
}

/** @type {(scope: Record<string, string>, ended: AbortSignal) => HTMLElement} */
export function recentEvents(scope, ended) {
  /** @type {Row[]} */
  let events = [];
  let through = 0;
  /** @type {(answer: Row) => void} */
  function gather({ Through, Rows }) {
    const timed = Rows.map((/** @type {Row} */ row) => ({ ...row, Time: row.AgeMillis === null ? null : Date.now() - row.AgeMillis }));
    events = [...timed, ...events].slice(0, EVENTS_SHOWN);
    through = Through;
  }
  const draw = () => [events.length === 0 ? element("p", { class: "faint" }, "This server holds none.") : table(COLUMNS.events, events)];
  return section("events", "Recent events", live(() => readUrl("events", { ...scope, after: `${through}` }), draw, ended, gather));
}
