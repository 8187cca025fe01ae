// What every page is made of.

import { fill, h, sleep } from "./shared/dom.js";
import { words } from "./format.js";
import { icon } from "./shared/icons.js";

const TOAST_MILLISECONDS = 6000;
const TONES = {
  good: ["succeeded", "approved", "active", "fired"],
  busy: ["running", "queued", "draining"],
  warn: ["waiting", "pending", "uncertain", "paused", "retrying"],
  bad: ["failed", "rejected", "expired", "parked"],
};

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);

export const status = (name) =>
  badge(
    words(name),
    Object.keys(TONES).find((tone) => TONES[tone].includes(name)),
  );

export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
}

export function toast(text, tone = "plain") {
  const node = document.getElementById("toasts").appendChild(h(`.toast.${tone}`, text));
  setTimeout(() => node.remove(), TOAST_MILLISECONDS);
}

/** It takes no second click while its action runs, and says why that failed. */
export function button(label, action, { kind = "plain", symbol, title } = {}) {
  const onclick = async () => {
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    try {
      await action();
    } catch (problem) {
      toast(sentence(problem.message), "bad");
    }
    node.ariaBusy = null;
  };
  const attributes = { type: "button", onclick, title, "aria-label": label ? null : title };
  const node = h(`button.button.${kind}`, attributes, symbol && icon(symbol), label && h("span", label));
  return node;
}

export function copyButton(text) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied."));
  // There is no clipboard on plain HTTP.
  return navigator.clipboard && button("", copy, { kind: "quiet", symbol: "copy", title: "Copy" });
}

export const empty = (symbol, title, ...hint) => h(".empty", icon(symbol), h("h2", title), h("p", hint));

export const skeleton = () =>
  h(".skeleton", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));

export const notice = (tone, text, ...actions) =>
  h(`.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, icon("warning"), h("p", text), actions);

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));

export const facts = (pairs) =>
  h(
    "dl.facts",
    Object.entries(pairs).map(
      ([name, value]) => (value || value === 0) && h("div", h("dt", name), h("dd", value)),
    ),
  );

export function table(headings, rows) {
  const head = h(
    "tr",
    headings.map((heading) => h("th", heading)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell) => h("td", cell)),
    ),
  );
  return h(".scrolls", h("table.table", h("thead", head), h("tbody", body)));
}

export const page = (title, summary, ...content) =>
  h(".page", h(".page-width", h("header.page-head", h("h1", title), h("p", summary)), content));

/**
 * Shows what `load` gives, with a skeleton before and a notice if it fails. It loads again `every` so many
 * milliseconds and on `refresh()`, and keeps the last good data meanwhile. `more()` asks for one page more.
 */
export function live({ load, draw, signal, every }) {
  const [problem, content] = [h("div"), h("div", skeleton())];
  let shown;
  let loading;
  let pages = 1;
  async function refresh() {
    loading?.abort();
    const own = new AbortController();
    loading = own;
    const stopped = AbortSignal.any([own.signal, signal]);
    try {
      const data = await load(stopped, pages);
      if (stopped.aborted) return;
      fill(problem);
      const version = JSON.stringify(data);
      const drawn = version === shown ? content.firstChild : draw(data);
      if (drawn !== content.firstChild) fill(content, drawn);
      shown = version;
    } catch (error) {
      if (stopped.aborted) return;
      fill(problem, notice("bad", sentence(error.message), button("Try again", refresh)));
      if (shown === undefined) fill(content);
    }
    if (loading === own) loading = null;
  }
  function more() {
    pages += 1;
    return refresh();
  }
  (async () => {
    await refresh();
    while (every && !signal.aborted) {
      await sleep(every, signal);
      if (!document.hidden && !loading && !signal.aborted) await refresh();
    }
  })();
  return Object.assign(h(".live", problem, content), { refresh, more });
}

/** A modal `drawer` or `sheet`. `draw` gets a signal that is aborted when it closes, and a way to close it. */
export function dialog(kind, title, draw) {
  const closed = new AbortController();
  const close = () => node.close();
  const head = h(
    "header",
    h("h2", title),
    button("", close, { kind: "quiet", symbol: "close", title: "Close" }),
  );
  const onclose = () => {
    closed.abort();
    node.remove();
  };
  const attributes = {
    "aria-label": title,
    onclose,
    onmousedown: ({ target }) => target === node && close(),
  };
  const node = h(`dialog.${kind}`, attributes, head, h(".dialog-body", draw(closed.signal, close)));
  for (const name of ["hashchange", "signed-out"]) addEventListener(name, close, { signal: closed.signal });
  document.body.appendChild(node).showModal();
}
