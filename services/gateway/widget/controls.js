// What the widget's views are made of.

import { h } from "../console/shared/dom.js";
import { icon } from "../console/shared/icons.js";
import { jsonText, withInvisibleEscaped } from "../console/shared/json.js";

/** It takes no second press while its action runs. `kind` is its class, and `title` names one that has no label. */
export function button(label, action, { kind = "plain", symbol, title } = {}) {
  const onclick = async () => {
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    try {
      await action();
    } finally {
      node.ariaBusy = null;
    }
  };
  const attributes = { type: "button", part: "button", onclick, title, "aria-label": title };
  const node = h(
    `button.button.${kind}`,
    attributes,
    symbol && icon(symbol),
    label && h("span", { dir: "auto" }, label),
  );
  return node;
}

export const iconButton = (symbol, title, action) => button("", action, { kind: "quiet", symbol, title });

export const notice = (kind, symbol, text, ...actions) =>
  h(
    `.notice.${kind}`,
    { part: "notice", role: kind === "bad" && "alert" },
    icon(symbol),
    h("p", { dir: "auto" }, text),
    actions,
  );

export const isRecord = (value) => value?.constructor === Object;

/**
 * Shows an object as labelled values. `titles` are the fields of its schema. With `isExact`, characters that hide or
 * reorder text are escaped, because the user is approving it.
 */
export function facts(record, texts, { titles = {}, isExact = false } = {}) {
  const written = (text) => (isExact ? withInvisibleEscaped(text) : text);
  const isWord = (item) => typeof item === "string" && !item.includes(",");
  const shown = (value) => {
    if (typeof value === "boolean") return texts.get(value ? "yes" : "no");
    if (typeof value === "string") return written(value);
    if (Array.isArray(value) && value.length && value.every(isWord)) return written(value.join(", "));
    const isNested = isRecord(value) || Array.isArray(value);
    return isNested ? h("pre", { dir: "ltr" }, jsonText(value, 2)) : jsonText(value);
  };
  const row = ([name, value]) => {
    const label = String(titles[name]?.title ?? texts.label("field", name));
    return h("div", h("dt", h("bdi", written(label))), h("dd", h("bdi", shown(value))));
  };
  return h("dl.facts", Object.entries(record).map(row));
}
