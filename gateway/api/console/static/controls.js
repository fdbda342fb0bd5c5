// Menus, pages of a long list, and downloads.

import { send } from "./api.js";
import { h, repaint } from "./dom.js";
import { exact } from "./format.js";
import { quiet } from "./parts.js";

export const PAGE_SIZE = 50;
const exports = new Map(); // by file name: { busy } or { error }

/** `options` are [value, text] pairs. A chosen value that is not among them is added, so the menu never misleads. */
export function menu(label, options, chosen, choose) {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  return h("select", { "aria-label": label, value: chosen, onchange: ({ target }) => choose(target.value) },
    all.map(([value, text]) => h("option", { key: value, value, selected: value === chosen }, text)));
}

/** Whether each word of the search is somewhere in the text. A plural also finds its singular. */
export const matches = (search, text) => search.toLowerCase().split(/\s+/)
  .every((word) => text.toLowerCase().includes(word.replace(/(?<=...)s$/, "")));

/** The rows of the page that the address names, and the buttons that turn it. */
export function paged(rows, { page, change }) {
  const last = Math.max(1, Math.ceil(rows.length / PAGE_SIZE));
  const current = Math.min(last, Math.max(1, parseInt(page) || 1));
  const [start, end] = [(current - 1) * PAGE_SIZE, Math.min(rows.length, current * PAGE_SIZE)];
  const turn = (text, to) => h("button", { disabled: to < 1 || to > last, onclick() {
    change({ page: to });
    scrollTo(0, 0);
  } }, text);
  return [rows.slice(start, end), last > 1 && h(".actions.pager",
    quiet(`${exact(start + 1)}–${exact(end)} of ${exact(rows.length)}`),
    turn("Previous", current - 1), turn("Next", current + 1))];
}

/** The byte order mark makes Excel read the file as UTF-8. */
function save(name, csv) {
  const href = URL.createObjectURL(new Blob(["\ufeff", csv], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** Saves the CSV that the gateway makes for a query. One that breaks off is reported, and not saved. */
export function exportButton(name, path, query) {
  const { busy, error } = exports.get(name) ?? {};
  async function onclick() {
    exports.set(name, { busy: true });
    repaint();
    try {
      save(name, await (await send(path, { query: { ...query, format: "csv" }, signal: null })).blob());
      exports.delete(name);
    } catch (error) {
      exports.set(name, { error });
    }
    repaint();
  }
  return h(".export",
    error && h("span.bad", { role: "alert" }, `Nothing was saved. ${error.message}`),
    h("button.small", { disabled: busy, onclick }, "Export CSV"));
}

/** Makes a refused filter part of the view's data, so that the controls which can mend it stay on the page. */
export function asProblem(error) {
  if (error.status !== 400) throw error;
  const isRaw = error.message.startsWith(`'${error.param}' is not valid`);
  return { problem: isRaw ? `This link has a wrong value for “${error.param}”. Choose the filters again.` : error.message };
}

/** The second click of a double click may land on a button that the first one put there. */
export const singleClick = (act) => (event) => (event.detail > 1 ? event.preventDefault() : act?.(event));
