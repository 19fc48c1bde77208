// The columns of each table.

import { answerFolder, drainInstance } from "./actions.js";
import { badge, element, lines, link, localTime, moduleLink, nodeLink, number, output, serviceLink } from "./dom.js";

/**
 * @typedef {import("./dom.js").Row} Row
 * @typedef {import("./dom.js").Content} Content
 */

/** @type {(pool: Row) => Content} */
function fullness({ Size, Issued }) {
  const meter = element("meter", { max: Size, value: Issued, high: `${Size * 0.9}`, optimum: "0" });
  return element("span", {}, meter, `${number(Issued)} of ${number(Size)}`);
}

/** @type {(server: Row) => string} */
function role(server) {
  if (server.Lag === null) return "unreachable";
  if (server.Diverged) return "diverged";
  if (!server.Healthy) return "unhealthy";
  return server.Leader ? "leader" : server.Voter ? "follower" : "learner";
}

/** @type {(service: Row) => string} */
function serviceHealth({ Passing, Warning, Critical }) {
  if (Critical > 0) return Passing === 0 ? "critical" : "degraded";
  return Warning > 0 ? "warning" : "passing";
}

/** @type {(instance: Row) => string} */
function address({ Address, Port }) {
  const host = Address.includes(":") ? `[${Address}]` : Address;
  return Port === 0 ? host : `${host}:${Port}`;
}

/** @type {(node: Row) => Content} */
export const nodeStatus = (node) => element("span", {}, badge(node.Status), " ", node.Drain ? badge("drained") : "");

/** @type {(row: Row) => Content[]} */
export function checks({ Checks = [] }) {
  return Checks.map((/** @type {Row} */ { Status, Name, ID, Output }) =>
    element("div", { class: "check" }, badge(Status), ` ${Name || ID}`, Output === "" ? "" : output(Output)));
}

/**
 * The causes that the list of checks does not show.
 * @type {(instance: Row) => string[]}
 */
function otherCauses({ Causes, Checks = [] }) {
  /** @type {string[]} */
  const outputs = Checks.filter((/** @type {Row} */ check) => check.Status !== "passing").map((/** @type {Row} */ check) => check.Output.split("\n")[0]);
  return Causes.filter((/** @type {string} */ cause) => !outputs.some((text) => text !== "" && cause.endsWith(text)));
}

/** @type {(list: Row) => string} */
const pending = (list) => list.Pending.map((/** @type {Row} */ one) => one.Name).join(", ");

/** @type {(row: Row) => Content} */
const keyLink = ({ Key }) => link({ view: "key", name: Key }, Key);

/** @type {Record<string, import("./dom.js").Columns>} */
export const COLUMNS = {
  servers: {
    Server: (row) => row.Name,
    Role: (row) => badge(role(row)),
    Address: (row) => row.Address,
    Datacenter: (row) => row.Datacenter,
    Version: (row) => row.Version,
    "Lag in entries": (row) => (row.Lag === null ? "" : number(row.Lag)),
    "Last backup": (row) => (row.BackupError === "" ? localTime(row.LastBackup) : badge("failed")),
  },
  services: {
    Service: (row) => serviceLink(row.Namespace, row.ServiceName),
    Namespace: (row) => row.Namespace,
    Health: (row) => badge(serviceHealth(row)),
    Passing: (row) => `${number(row.Passing)} of ${number(row.Passing + row.Critical)}`,
    Tags: (row) => row.Tags.join(", "),
  },
  instances: {
    Instance: (row) => row.ID,
    Service: (row) => serviceLink(row.Namespace, row.ServiceName, row.Namespace === "default" ? row.ServiceName : `${row.ServiceName} (${row.Namespace})`),
    Node: (row) => nodeLink(row.NodeID, row.NodeName),
    Module: (row) => (row.IsOfModule ? moduleLink(row.JobID) : ""),
    Address: address,
    Tags: (row) => row.Tags.join(", "),
    Health: (row) => badge(row.Grade),
    "Causes and checks": (row) => lines([...otherCauses(row), ...checks(row)]),
    Action: drainInstance,
  },
  nodes: {
    Node: (row) => nodeLink(row.ID, row.Name),
    Status: nodeStatus,
    Datacenter: (row) => row.Datacenter,
    Host: (row) => (row.Report ? badge(row.Report.State) : ""),
    Problems: (row) => (row.Report ? lines(row.Report.Problems) : ""),
  },
  modules: {
    Module: (row) => moduleLink(row.Name),
    Revision: (row) => row.Revision,
    "uid and gid": (row) => (row.UID === null ? "" : row.UID),
    "Held by": (row) => (row.Initializers ? pending(row.Initializers) : ""),
  },
  assignments: {
    Module: (row) => moduleLink(row.Module),
    Node: (row) => nodeLink(row.NodeID, row.NodeName),
    State: (row) => (row.Status ? badge(row.Status.State) : ""),
    "Started revision": (row) => (row.Status && row.Status.Revision) || "",
    Reason: (row) => (row.Status ? row.Status.Reason : ""),
  },
  folders: {
    Folder: (row) => row.Path,
    State: (row) => badge(row.State),
    Node: (row) => nodeLink(row.NodeID, row.NodeName),
    Modules: (row) => lines(row.Modules.map((/** @type {string} */ name) => moduleLink(name))),
    Action: answerFolder,
  },
  identities: {
    Name: (row) => row.Name,
    "uid and gid": (row) => row.UID,
    Account: (row) => row.Account,
    Pool: (row) => row.Pool,
    State: (row) => badge(row.Retired ? "retired" : "active"),
  },
  pools: {
    Pool: (row) => row.Name,
    Issued: fullness,
    Ranges: (row) => row.Ranges.map((/** @type {Row} */ range) => `${range.Low}-${range.High}`).join(", "),
    Next: (row) => (row.Fenced ? badge("fenced") : row.AwaitedUIDs ? badge("waiting") : row.Next === null ? badge("full") : row.Next),
  },
  held: {
    Kind: (row) => row.Kind,
    Name: (row) => (row.Kind === "module" ? moduleLink(row.Name) : row.Name),
    ID: (row) => row.ID,
    Namespace: (row) => row.Namespace,
    "Held by": (row) => pending(row.Initializers),
    Since: (row) => localTime(row.CreateTime),
    Failure: (row) => row.Initializers.Result || "",
  },
  keys: {
    Key: keyLink,
    Lock: (row) => (row.Session === "" ? "" : badge("held")),
    "Changed at index": (row) => row.ModifyIndex,
  },
  locks: {
    Key: keyLink,
    Holder: (row) => link({ view: "locks", "sessions-search": row.Session }, (row.Holder && row.Holder.Name) || row.Session),
    Node: (row) => (row.Holder ? row.Holder.Node : ""),
    "Fencing number": (row) => row.Fence,
  },
  sessions: {
    Session: (row) => row.ID,
    Name: (row) => row.Name,
    Node: (row) => (row.Node === "" ? "" : link({ view: "nodes", search: row.Node }, row.Node)),
    TTL: (row) => row.TTL,
    "Waits for": (row) => (row.WaitsFor === "" ? "" : keyLink({ Key: row.WaitsFor })),
  },
  events: {
    Time: (row) => (row.Time === null ? "before this server started" : localTime(row.Time)),
    Event: (row) => `${row.Name} ${row.What}`,
    Index: (row) => row.Index,
  },
};
