// Keeps what the reader has chosen, and has the parts of the page that depend on it.

import { h } from "./dom.js";
import { number } from "./words.js";

export const view = {
  words: [], // of the filter
  period: "day",
  opened: new Set(), // the keys of the details that are open
  limits: new Map(), // by list, how many of its items are shown
  redraw: null, // main.js sets it
};

/** Tells whether each word of the filter is in one of the texts. */
export function matches(...texts) {
  if (!view.words.length) return true;
  const all = texts.flat().join(" ").toLowerCase();
  return view.words.every((word) => all.includes(word));
}

/** Describes a `details`. Its body is built only while it is open. */
export function details(selector, key, summary, body) {
  const open = view.opened.has(key);
  const click = (event) => {
    event.preventDefault(); // the next drawing opens it, together with its body
    if (!view.opened.delete(key)) view.opened.add(key);
    view.redraw();
  };
  return h(selector, { key, open }, h("summary", { on: { click } }, summary), open && body());
}

/** Returns the first items of a long list, and a button that shows more. */
export function firstOf(key, items, least) {
  const limit = view.limits.get(key) ?? least;
  const click = () => {
    view.limits.set(key, limit * 2);
    view.redraw();
  };
  const label = `Show more (${number(items.length - limit)} left)`;
  const more = items.length > limit && h("button.more", { key, on: { click } }, label);
  return [items.slice(0, limit), more];
}

export const heading = (title, ...beside) =>
  h("div.heading", { key: "heading" }, h("h2", {}, title), beside);

export const note = (...words) => h("p.note", {}, words);

/** Says why a list is empty. */
export const nothing = (words) => note(view.words.length ? "Nothing matches the filter." : words);

/** Describes a message, with what it has in backquotes as code. */
export const prose = (words) =>
  words.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part));

/** Describes a name that a user chose. Right-to-left letters in it move nothing around it. */
export const name = (words) => h("bdi", {}, words);

/** Describes a table, which scrolls sideways on a narrow screen. */
export function table(label, headers, rows) {
  const head = h(
    "tr",
    {},
    headers.map((header) => h("th", { scope: "col" }, header)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  const frame = { key: "table", tabindex: 0, role: "group", "aria-label": label };
  return h("div.table", frame, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}
