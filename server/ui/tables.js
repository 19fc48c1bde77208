// What each table shows. Users' text only ever becomes a text node.

/**
 * A row, as the HTTP API spells it.
 * @typedef {Record<string, any>} Row
 * @typedef {string | number | Node} Cell
 * @typedef {{title: string, columns: Record<string, (row: Row) => Cell>}} Table
 */

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Cell[]} children
 * @returns {HTMLElement}
 */
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children.map((child) => (child instanceof Node ? child : String(child))));
  return made;
}

const GOOD = ["passing", "ready", "applied", "taken", "leader", "follower", "active"];
const BAD = ["critical", "diverged", "down", "failed", "unreachable", "fenced"];

/** @type {(state: string) => Cell} */
function badge(state) {
  const kind = GOOD.includes(state) ? "good" : BAD.includes(state) ? "bad" : "waiting";
  return element("span", { class: kind }, state);
}

/** @type {(table: string, search: string) => Cell} */
function link(table, search) {
  return element("a", { href: `#${new URLSearchParams({ table, search })}` }, search);
}

/** @type {(pool: Row) => Cell} */
function fullness(pool) {
  const meter = element("meter", { max: pool.Size, value: pool.Issued, high: `${pool.Size * 0.9}`, optimum: "0" });
  return element("span", {}, meter, `${pool.Issued.toLocaleString("en")} of ${pool.Size.toLocaleString("en")}`);
}

/** @type {(server: Row) => string} */
function role(server) {
  if (server.Lag === null) return "unreachable";
  if (server.Diverged) return "diverged";
  return server.Leader ? "leader" : server.Voter ? "follower" : "learner";
}

/** @type {Record<string, Table>} */
export const TABLES = {
  servers: {
    title: "Servers",
    columns: {
      Name: (row) => row.Name,
      Role: (row) => badge(role(row)),
      Address: (row) => row.Address,
      Datacenter: (row) => row.Datacenter,
      Version: (row) => row.Version,
      "Lag in entries": (row) => (row.Lag === null ? "" : row.Lag),
    },
  },
  services: {
    title: "Services",
    columns: {
      Service: (row) => link("instances", row.ServiceName),
      Namespace: (row) => row.Namespace,
      Health: (row) => badge(row.Critical === 0 ? "passing" : row.Passing === 0 ? "critical" : "degraded"),
      Passing: (row) => `${row.Passing} of ${row.Passing + row.Critical}`,
      Tags: (row) => row.Tags.join(", "),
    },
  },
  instances: {
    title: "Instances",
    columns: {
      Service: (row) => row.ServiceName,
      ID: (row) => row.ID,
      Namespace: (row) => row.Namespace,
      Address: (row) => (row.Address.includes(":") ? `[${row.Address}]:${row.Port}` : `${row.Address}:${row.Port}`),
      Health: (row) => badge(row.Status),
      Tags: (row) => row.Tags.join(", "),
      Failure: (row) => row.Failure,
    },
  },
  nodes: {
    title: "Nodes",
    columns: {
      Name: (row) => row.Name,
      Status: (row) => badge(row.Drain && row.Status === "ready" ? "drained" : row.Status),
      Datacenter: (row) => row.Datacenter,
      ID: (row) => link("instances", row.ID),
      Host: (row) => (row.Report ? badge(row.Report.State) : ""),
      Problems: (row) => (row.Report ? row.Report.Problems.join("; ") : ""),
    },
  },
  identities: {
    title: "Identities",
    columns: {
      Name: (row) => row.Name,
      "uid and gid": (row) => row.UID,
      Account: (row) => row.Account,
      Pool: (row) => row.Pool,
      State: (row) => badge(row.Retired ? "retired" : "active"),
    },
  },
  pools: {
    title: "Pools",
    columns: {
      Name: (row) => row.Name,
      Issued: fullness,
      Ranges: (row) => row.Ranges.map((/** @type {Row} */ range) => `${range.Low}-${range.High}`).join(", "),
      Next: (row) => (row.Fenced ? badge("fenced") : row.Next === null ? badge("full") : row.Next),
    },
  },
  held: {
    title: "Held",
    columns: {
      Kind: (row) => row.Kind,
      Name: (row) => row.Name,
      ID: (row) => row.ID,
      Namespace: (row) => row.Namespace,
      "Held by": (row) => row.Initializers.Pending.map((/** @type {Row} */ one) => one.Name).join(", "),
      Since: (row) => new Date(row.CreateTime).toLocaleString(),
      Failure: (row) => row.Initializers.Result || "",
    },
  },
  folders: {
    title: "Folders",
    columns: {
      Path: (row) => row.Path,
      State: (row) => badge(row.State),
      Node: (row) => link("nodes", row.NodeID),
      Modules: (row) => row.Modules.join(", "),
    },
  },
};
