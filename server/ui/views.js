// What each address shows.

import { drainNode } from "./actions.js";
import { readUrl } from "./api.js";
import { healthChart } from "./chart.js";
import { badge, element, facts, lines, link, moduleLink, nodeLink, number, output, serviceLink, table } from "./dom.js";
import { live, pagedTable, recentEvents, section } from "./panels.js";
import { COLUMNS, checks, nodeStatus } from "./tables.js";

/**
 * @typedef {import("./dom.js").Row} Row
 * @typedef {import("./dom.js").Content} Content
 * @typedef {{name: string, namespace: string, id: string}} Subject
 * @typedef {{title: string, tab?: string, show: (subject: Subject, ended: AbortSignal) => Content[]}} View
 *   A view that names a `tab` has none of its own.
 */

/** @type {(text: string) => HTMLElement} */
const heading = (text) => element("h1", {}, text);

/** @type {(finding: Row) => Content} */
function subjectLink({ Check, Subject }) {
  if (Check === "held") return link({ view: "held" }, "Show held objects");
  if (Subject.length === 0) return "";
  if (Check === "service") return serviceLink(Subject[0], Subject[1], "Show service");
  return Check === "module" ? moduleLink(Subject[0], "Show module") : nodeLink(Subject[0], "Show node");
}

/** @type {(findings: Row[], ifNone: string) => Content} */
function findingList(findings, ifNone) {
  /** @type {(remedy: string) => Content[]} */
  const withCode = (remedy) => remedy.split("`").map((part, position) => (position % 2 === 1 ? element("code", {}, part) : part));
  const items = findings.map((finding) =>
    element("li", {}, badge(finding.Severity), element("div", {},
      element("div", {}, finding.Summary, " ", subjectLink(finding)),
      element("div", { class: "faint" }, ...withCode(finding.Remedy)))));
  return items.length === 0 ? element("p", { class: "faint" }, ifNone) : element("ul", { class: "findings" }, ...items);
}

/** @type {(overview: Row) => HTMLElement} */
function tiles({ Status, Nodes, Services, Passing, Critical }) {
  /** @type {(value: string, meaning: Content) => HTMLElement} */
  const tile = (value, meaning) => element("li", {}, element("strong", {}, value), meaning);
  const all = [];
  if (Status) {
    const healthy = Status.Servers.filter((/** @type {Row} */ server) => server.Healthy).length;
    all.push(tile(`${healthy} of ${Status.Servers.length}`, "servers are healthy"));
    all.push(tile(`${Status.FailureTolerance}`, "more may fail"));
  }
  if (Nodes !== null) all.push(tile(number(Nodes), link({ view: "nodes" }, Nodes === 1 ? "node" : "nodes")));
  if (Services !== null) {
    all.push(tile(number(Services), link({ view: "services" }, Services === 1 ? "service" : "services")));
    all.push(tile(`${number(Critical)} of ${number(Passing + Critical)}`, link({ view: "instances", failing: "true" }, "instances are critical")));
  }
  return element("ul", { class: "tiles" }, ...all);
}

/** @type {(overview: Row) => Content[]} */
function drawOverview(overview) {
  const { Status, Pools, Findings } = overview;
  /** @type {(...severities: string[]) => Row[]} */
  const of = (...severities) => Findings.filter((/** @type {Row} */ finding) => severities.includes(finding.Severity));
  return [
    tiles(overview),
    section("failing", "What is failing", findingList(of("problem", "warning", "unchecked"), "Nothing.")),
    section("waiting", "What waits for you", findingList(of("waiting"), "Nothing.")),
    Status ? section("servers", "Servers", table(COLUMNS.servers, Status.Servers)) : "",
    Pools ? section("pools", "Pools", table(COLUMNS.pools, Pools)) : "",
  ];
}

/** @type {View["show"]} */
function service({ name, namespace }, ended) {
  const scope = { service: name, namespace };
  const chart = healthChart("Instances");
  return [
    heading(`Service ${name}`),
    facts([["Namespace", namespace || "default"]]),
    chart.element,
    pagedTable("instances", ended, { title: "Instances", scope, without: "Service", observe: (page) => chart.record(page.Health) }),
    recentEvents(scope, ended),
  ];
}

/** @type {(node: Row) => Content[]} */
function drawNode(node) {
  const report = node.Report || { State: "", Problems: [], Warnings: [], Changes: [] };
  return [
    element("div", { class: "controls" }, heading(`Node ${node.Name}`), drainNode(node)),
    facts([
      ["Status", nodeStatus(node)],
      ["Reason of the drain", node.DrainReason],
      ["Datacenter", node.Datacenter],
      ["ID", node.ID],
      ["Checks", lines(checks(node))],
      ["Host", report.State === "" ? "" : badge(report.State)],
      ["Problems", lines(report.Problems)],
      ["Warnings", lines(report.Warnings)],
      ["Changes to make", lines(report.Changes)],
    ]),
  ];
}

/** @type {View["show"]} */
function node({ id }, ended) {
  const scope = { node: id };
  const chart = healthChart("The node and its instances");
  const attributes = element("div", {});
  let own = [0, 0, 0];
  let instances = [0, 0, 0];
  const record = () => chart.record(own.map((count, grade) => count + instances[grade]));
  /** @type {(page: Row) => void} */
  const observeInstances = ({ Health }) => {
    instances = Health;
    record();
  };
  /** @type {(node: Row) => void} */
  const observeNode = ({ Status, Drain, Attributes }) => {
    own = Status === "down" ? [0, 0, 1] : Drain ? [0, 1, 0] : [1, 0, 0];
    record();
    const listed = facts(Object.entries(Attributes));
    if (listed.textContent !== attributes.textContent) attributes.replaceChildren(listed);
  };
  return [
    section("node", "", live(() => readUrl(`../v1/node/${encodeURIComponent(id)}`), drawNode, ended, observeNode)),
    chart.element,
    pagedTable("instances", ended, { title: "Instances", scope, without: "Node", observe: observeInstances }),
    pagedTable("assignments", ended, { title: "Modules", scope, without: "Node" }),
    pagedTable("folders", ended, { title: "Folders", scope, without: "Node" }),
    recentEvents(scope, ended),
    element("details", {}, element("summary", {}, "Attributes"), attributes),
  ];
}

/** @type {(module: Row) => Content[]} */
function drawModule(module) {
  const columns = Object.entries(COLUMNS.modules).slice(1);
  const manifest = element("details", {}, element("summary", {}, "Manifest"), output(JSON.stringify(module.Manifest, null, 2)));
  return [facts(columns.map(([name, cell]) => [name, cell(module)])), manifest];
}

/** @type {View["show"]} */
function module({ name }, ended) {
  const scope = { module: name };
  const chart = healthChart("The module on its nodes");
  const url = () => readUrl(`../v1/module/${encodeURIComponent(name)}`, { include_uninitialized: "true" });
  return [
    heading(`Module ${name}`),
    section("module", "", live(url, drawModule, ended)),
    chart.element,
    pagedTable("assignments", ended, { title: "Nodes", scope, without: "Module", observe: (page) => chart.record(page.Health) }),
    pagedTable("instances", ended, { title: "Instances", scope, without: "Module" }),
    recentEvents(scope, ended),
  ];
}

/** @type {(entry: Row) => Content[]} */
function drawKey({ Value, Session, Fence, Flags, ModifyIndex }) {
  const bytes = Uint8Array.from(atob(Value || ""), (character) => character.charCodeAt(0));
  const text = new TextDecoder().decode(bytes);
  const isText = !text.includes("\ufffd") && !text.includes("\0");
  return [facts([
    ["Size", `${number(bytes.length)} bytes`],
    ["Flags", Flags || ""],
    ["Changed at index", ModifyIndex],
    ["Locked by session", Session === "" ? "" : link({ view: "locks", "sessions-search": Session }, Session)],
    ["Fencing number", Fence || ""],
    [isText ? "Value" : "Value, in base64", bytes.length === 0 ? "" : output(isText ? text : Value)],
  ])];
}

/** @type {(title: string, name: string) => View} */
const listView = (title, name) => ({ title, show: (_, ended) => [heading(title), pagedTable(name, ended)] });

/** @type {Record<string, View>} */
export const VIEWS = {
  overview: { title: "Overview", show: (_, ended) => [heading("Overview"), live(() => readUrl("overview"), drawOverview, ended)] },
  services: listView("Services", "services"),
  instances: listView("Instances", "instances"),
  nodes: listView("Nodes", "nodes"),
  modules: listView("Modules", "modules"),
  folders: listView("Folders", "folders"),
  held: listView("Held", "held"),
  identities: listView("Identities", "identities"),
  pools: listView("Pools", "pools"),
  keys: listView("Keys", "keys"),
  locks: {
    title: "Locks",
    show: (_, ended) => [heading("Locks"), pagedTable("locks", ended), pagedTable("sessions", ended, { title: "Sessions" })],
  },
  service: { title: "Service", tab: "services", show: service },
  node: { title: "Node", tab: "nodes", show: node },
  module: { title: "Module", tab: "modules", show: module },
  key: {
    title: "Key",
    tab: "keys",
    show: ({ name }, ended) => [heading(`Key ${name}`), section("key", "", live(() => readUrl("key", { key: name }), drawKey, ended))],
  },
};
