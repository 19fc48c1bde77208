// Shows the view that the address names, and keeps the token.

import { refresh } from "./api.js";
import { byId, link, redraw } from "./dom.js";
import { place } from "./panels.js";
import { VIEWS } from "./views.js";

/** Aborted to end the requests of the view that was shown last. */
let showing = new AbortController();
/** The view and its subject. While these stay, so does the view, with its chart. */
let shown = "";

function currentView() {
  const asked = place();
  // Addresses of release 0.1.0 say `table`.
  const view = Object.keys(VIEWS).find((own) => own === (asked.get("view") || asked.get("table"))) || "overview";
  return { view, name: asked.get("name") || "", namespace: asked.get("namespace") || "", id: asked.get("id") || "" };
}

function show() {
  const { view, ...subject } = currentView();
  shown = JSON.stringify(currentView());
  showing.abort();
  showing = new AbortController();
  const tabs = Object.entries(VIEWS).filter(([, own]) => !own.tab).map(([name, { title }]) => {
    const tab = link({ view: name }, title);
    if (name === (VIEWS[view].tab || view)) tab.setAttribute("aria-current", "page");
    return tab;
  });
  redraw(byId("tabs"), ...tabs);
  redraw(byId("view"), ...VIEWS[view].show(subject, showing.signal));
  document.title = `${VIEWS[view].title} ${subject.name} · muster`;
  byId("forget").hidden = !sessionStorage.getItem("token");
}

/** @type {(token: string) => void} */
function useToken(token) {
  // A header can hold nothing else, and no secret does.
  sessionStorage.setItem("token", token.replace(/[^!-~]/g, ""));
  byId("token").value = "";
  show();
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  useToken(byId("token").value);
};
byId("forget").onclick = () => useToken("");
byId("cluster").textContent = location.host;
addEventListener("hashchange", () => {
  if (JSON.stringify(currentView()) === shown) return refresh();
  show();
  scrollTo(0, 0);
  byId("view").focus({ preventScroll: true });
});
show();
