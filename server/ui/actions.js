// The buttons that change the cluster. Each asks first, and the server decides whether the token may.

import { ask, refresh } from "./api.js";
import { byId, element } from "./dom.js";

/**
 * @typedef {import("./dom.js").Row} Row
 * @typedef {object} Action
 * @property {string} verb The text of its button.
 * @property {string} question
 * @property {string} effect
 * @property {string} url
 * @property {(reason: string) => Row} body
 * @property {boolean} takesReason
 */

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("dialog"));

/** @type {(text: string) => void} */
function showRefusal(text) {
  byId("refusal").textContent = text;
  byId("refusal").hidden = text === "";
}

/** @type {(answer: import("./api.js").Answer) => string} */
function explain({ status, text }) {
  if (status === 0 || status === 504) return `It is not known whether this was done: ${text}. It is safe to confirm again.`;
  return text === "Permission denied" ? "Permission denied. Cancel, and enter a token that may do this." : text;
}

/** @type {(action: Action) => void} */
function confirm(action) {
  byId("question").textContent = action.question;
  byId("effect").textContent = action.effect;
  byId("confirm").textContent = action.verb;
  byId("confirm").disabled = false;
  byId("reason").value = "";
  byId("reason-field").hidden = !action.takesReason;
  showRefusal("");
  byId("cancel").onclick = () => dialog.close();
  /** @type {(event: Event) => Promise<void>} */
  const submit = async (event) => {
    event.preventDefault();
    byId("confirm").disabled = true;
    // Each of these writes sets a state, so sending one twice does no harm.
    const answer = await ask(action.url, { method: "PUT", body: JSON.stringify(action.body(byId("reason").value)) });
    refresh();
    // The operator may have gone on to another question meanwhile.
    if (byId("confirmation").onsubmit !== submit) return;
    byId("confirm").disabled = false;
    if (answer.status === 200) return dialog.close();
    showRefusal(explain(answer));
    // Closing the dialog does not take back a write that was sent, so its failure must still be seen.
    if (!dialog.open) dialog.showModal();
  };
  byId("confirmation").onsubmit = submit;
  dialog.showModal();
}

/** @type {(action: Action, identity: string) => HTMLElement} */
function button(action, identity) {
  const made = element("button", { "data-action": identity, "aria-label": action.question }, action.verb);
  made.onclick = () => confirm(action);
  return made;
}

/** @type {(what: string, isDrained: boolean, url: string, effect: string) => HTMLElement} */
function drainButton(what, isDrained, url, effect) {
  const action = isDrained
    ? { verb: "End drain", question: `End the drain of ${what}?`, effect: "Its health counts again." }
    : { verb: "Drain", question: `Drain ${what}?`, effect };
  /** @type {(reason: string) => Row} */
  const body = (reason) => ({ Enable: !isDrained, Reason: reason });
  return button({ ...action, url, body, takesReason: !isDrained }, url);
}

/** @type {(node: Row) => HTMLElement} */
export function drainNode(node) {
  const effect = "All of its instances leave the answers until the drain is ended. Nothing on the host is stopped.";
  return drainButton(`node ${node.Name}`, node.Drain, `../v1/node/${encodeURIComponent(node.ID)}/drain`, effect);
}

/** @type {(instance: Row) => HTMLElement} */
export function drainInstance({ ID, ServiceName, Namespace, Drain }) {
  // With its slash encoded, an id such as ".." is no step of the path.
  const path = `../v1/service/${encodeURIComponent(ServiceName)}/${encodeURIComponent(`${ID}/drain`)}`;
  const effect = `It leaves the answers for ${ServiceName} until the drain is ended. Its process is not stopped.`;
  return drainButton(`instance ${ID}`, Drain === true, `${path}?${new URLSearchParams({ namespace: Namespace })}`, effect);
}

/** @type {(folder: Row) => HTMLElement} */
export function answerFolder({ NodeID, NodeName, Path, State }) {
  const url = `../v1/node/${encodeURIComponent(NodeID)}/folder`;
  const answers = [
    { verb: "Take", state: "taken", effect: "The agent gives modules their rights on this folder and on all that it holds." },
    { verb: "Decline", state: "declined", effect: "The agent leaves this folder alone, and takes back any rights that it gave." },
  ];
  const buttons = answers.filter(({ state }) => state !== State).map(({ verb, state, effect }) => {
    const body = () => ({ Path, Taken: state === "taken" });
    return button({ verb, question: `${verb} ${Path} on ${NodeName}?`, effect, url, body, takesReason: false }, `${verb} ${url} ${Path}`);
  });
  return element("span", { class: "buttons" }, ...buttons);
}
