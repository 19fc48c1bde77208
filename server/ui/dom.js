// The pieces that every view is made of. Users' text only ever becomes a text node or an attribute's value.

/**
 * A row, as the HTTP API spells it.
 * @typedef {Record<string, any>} Row
 * @typedef {string | number | Node} Content
 */

/** @type {(id: string) => HTMLInputElement} */
export const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {(children: Content[]) => (Node | string)[]} */
const nodes = (children) => children.filter((child) => child !== "").map((child) => (child instanceof Node ? child : String(child)));

/** @type {(tag: string, attributes: Record<string, string>, ...children: Content[]) => HTMLElement} */
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...nodes(children));
  return made;
}

/**
 * Replaces what `parent` holds. A link or a button that had the focus gets it back, so that a change in the
 * cluster does not throw a keyboard back to the top of the page.
 * @type {(parent: Element, ...children: Content[]) => void}
 */
export function redraw(parent, ...children) {
  /** @type {(control: Element) => string | null} */
  const identity = (control) => control.getAttribute("href") || control.getAttribute("data-action");
  /** @type {(like: Element) => Element[]} */
  const alike = (like) => Array.from(parent.querySelectorAll("a, button")).filter((own) => identity(own) === identity(like));
  const focused = document.activeElement;
  const position = focused ? alike(focused).indexOf(focused) : -1;
  parent.replaceChildren(...nodes(children));
  const successor = focused && alike(focused)[position];
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

const GOOD = ["passing", "ready", "applied", "taken", "leader", "follower", "active", "running", "healthy"];
const BAD = ["critical", "diverged", "down", "failed", "unreachable", "fenced", "full", "problem", "unhealthy", "held-up", "crash-looping"];

/** @type {(state: string) => HTMLElement} */
export function badge(state) {
  const kind = GOOD.includes(state) ? "good" : BAD.includes(state) ? "bad" : "middling";
  return element("span", { class: `badge ${kind}` }, state);
}

/** @type {(place: Record<string, string>, text: Content) => HTMLElement} */
export const link = (place, text) => element("a", { href: `#${new URLSearchParams(place)}` }, text);

/** @type {(namespace: string, name: string, text?: string) => Content} */
export const serviceLink = (namespace, name, text = name) => link({ view: "service", namespace, name }, text);

/** @type {(id: string, text: string) => Content} */
export const nodeLink = (id, text) => (id === "" ? "" : link({ view: "node", id }, text));

/** @type {(name: string, text?: string) => Content} */
export const moduleLink = (name, text = name) => link({ view: "module", name }, text);

/** @type {(items: Content[]) => Content} */
export const lines = (items) => (items.length === 0 ? "" : element("div", {}, ...items.map((item) => element("div", {}, item))));

/** @type {(text: string) => HTMLElement} */
export const output = (text) => element("pre", {}, text);

/** @type {(count: number) => string} */
export const number = (count) => count.toLocaleString("en");

/** @type {(time: string | number | null) => string} */
export const localTime = (time) => (time === null ? "" : new Date(time).toLocaleString());

/**
 * A list of names and values, without those whose value is empty.
 * @type {(pairs: [string, Content][]) => HTMLElement}
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value !== "");
  return element("dl", {}, ...given.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

/** @typedef {Record<string, (row: Row) => Content>} Columns */

/**
 * On a phone each row is a card, whose cells carry the headings.
 * @type {(columns: Columns, rows: Row[]) => HTMLElement}
 */
export function table(columns, rows) {
  const headings = Object.keys(columns).map((name) => element("th", { scope: "col" }, name));
  /** @type {(row: Row) => HTMLElement[]} */
  const cells = (row) => Object.entries(columns).map(([name, cell]) => element("td", { "data-heading": name }, cell(row)));
  const body = element("tbody", {}, ...rows.map((row) => element("tr", {}, ...cells(row))));
  return element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
}
