// The calls to the server. Reads accept a stale answer, so the console still works while there is no leader.

import { byId } from "./dom.js";

/** Between two answers, so that an open page costs its server little. */
const PAUSE_MS = 1000;
/** A server that is frozen or cut off closes no connection. */
const PATIENCE_MS = 12000;

/** @typedef {{status: number, text: string, hasLeader: boolean}} Answer Its status is 0 if none came. */

/** Fires "refresh" when what is shown should be read again at once. */
const refreshes = new EventTarget();

export function refresh() {
  refreshes.dispatchEvent(new Event("refresh"));
}

/** @type {(url: string, options?: {method?: string, body?: string}) => Promise<Answer>} */
export async function ask(url, options = {}) {
  const attempt = new AbortController();
  const timer = setTimeout(() => attempt.abort(), PATIENCE_MS);
  try {
    const headers = { "X-Muster-Token": sessionStorage.getItem("token") || "" };
    const response = await fetch(url, { ...options, headers, signal: attempt.signal, cache: "no-store" });
    const hasLeader = response.headers.get("X-Nomad-KnownLeader") !== "false";
    return { status: response.status, text: await response.text(), hasLeader };
  } catch (_error) {
    return { status: 0, text: "this server does not answer", hasLeader: false };
  } finally {
    clearTimeout(timer);
  }
}

/** @type {(path: string, parameters?: Record<string, string>) => string} */
export const readUrl = (path, parameters = {}) => `${path}?${new URLSearchParams({ ...parameters, stale: "true" })}`;

/**
 * Waits for the next turn to read. It comes at once after a refresh, and only then if `isIdle`.
 * @type {(ended: AbortSignal, isIdle: boolean) => Promise<void>}
 */
function nextTurn(ended, isIdle) {
  return new Promise((resolve) => {
    const timer = isIdle ? 0 : setTimeout(finish, PAUSE_MS);
    function finish() {
      clearTimeout(timer);
      refreshes.removeEventListener("refresh", finish);
      ended.removeEventListener("abort", finish);
      resolve();
    }
    refreshes.addEventListener("refresh", finish);
    ended.addEventListener("abort", finish);
  });
}

/** @type {(answer: Answer) => void} */
function showConnection({ status, text, hasLeader }) {
  const isLost = status === 0 || status === 503;
  const cause = isLost ? text : hasLeader ? "" : "this server knows no leader";
  const notice = cause === "" ? "" : `The cluster is lost: ${cause}. What is shown may be old.`;
  if (byId("notice").textContent !== notice) byId("notice").textContent = notice;
  byId("notice").hidden = notice === "";
}

/**
 * Reads `url()` again and again until `ended`, and gives each answer to `take`.
 * @type {(url: () => string, take: (answer: Answer) => void, ended: AbortSignal) => Promise<void>}
 */
export async function follow(url, take, ended) {
  while (!ended.aborted) {
    const asked = url();
    const answer = await ask(asked);
    if (ended.aborted) return;
    if (asked !== url()) continue;
    showConnection(answer);
    take(answer);
    // The server logs each denial, so one is not asked for again and again.
    await nextTurn(ended, answer.status === 403);
  }
}
