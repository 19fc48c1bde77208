// A small chart of health since the page was opened. The server keeps no history, so the page does.

import { element, number } from "./dom.js";

const GRADES = ["passing", "warning", "critical"];
const WIDTH = 600;
const HEIGHT = 60;
/** Only changes are kept. Past this many, the oldest go, and the chart starts later. */
const MAX_CHANGES = 1000;

/** @type {(tag: string, attributes: Record<string, string | number>) => SVGElement} */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  return made;
}

/**
 * `record` takes how many are passing, have a warning and are critical now.
 * @type {(what: string) => {element: HTMLElement, record: (counts: number[]) => void}}
 */
export function healthChart(what) {
  /** @type {{at: number, counts: number[]}[]} */
  const changes = [];
  const picture = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" });
  const caption = element("figcaption", {});

  /** @type {(counts: number[]) => void} */
  function record(counts) {
    const now = Date.now();
    if (changes.length === 0 || String(changes[changes.length - 1].counts) !== String(counts)) changes.push({ at: now, counts });
    if (changes.length > MAX_CHANGES) changes.shift();
    const start = changes[0].at;
    const tallest = Math.max(1, ...changes.map((change) => change.counts.reduce((sum, count) => sum + count, 0)));
    // The newest state gets some width at once.
    const span = (now - start) * 1.02 + 1;
    /** @type {(position: number) => number} */
    const left = (position) => (position < changes.length ? ((changes[position].at - start) / span) * WIDTH : WIDTH);
    const bars = changes.flatMap((change, position) => {
      let top = HEIGHT;
      return change.counts.flatMap((count, grade) => {
        // One failure among thousands must still be seen.
        const height = Math.max(2, (count / tallest) * (HEIGHT - 4));
        if (count === 0) return [];
        top -= height;
        return [shape("rect", { class: GRADES[grade], x: left(position), y: top, width: left(position + 1) - left(position), height })];
      });
    });
    picture.replaceChildren(...bars);
    const words = counts.map((count, grade) => `${number(count)} ${GRADES[grade]}`).join(", ");
    const text = `${what} since ${new Date(start).toLocaleTimeString()}. Now: ${words}.`;
    if (caption.textContent !== text) caption.textContent = text;
    picture.setAttribute("aria-label", text);
  }
  return { element: element("figure", { id: "chart" }, picture, caption), record };
}
