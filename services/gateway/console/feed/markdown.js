// Draws the tree that the gateway parsed. It chose the tags and the links, and none of it is markup.

import { h } from "../dom.js";
import { copyButton } from "../widgets.js";

export function markdown(node) {
  if (typeof node === "string") return node;
  const { tag, href, start, language, children } = node;
  const link = href && { href, title: href, target: "_blank", rel: "noopener noreferrer" };
  const element = h(
    tag,
    { class: node.class, start, dir: tag === "p" && "auto", ...link },
    children.map(markdown),
  );
  if (tag === "table") return h(".scrolls", element);
  if (tag === "pre")
    return h(".code", h("header", h("span", language), copyButton(element.textContent)), element);
  return element;
}
