// Draws the tree that the gateway parsed. It chose the tags and the links, and none of it is markup.

import { h } from "./dom.js";

/** `copier` returns a button that copies a block of code. */
export function drawMarkdown(node, copier) {
  if (typeof node === "string") return node;
  const { tag, href, start, language, children } = node;
  const link = href && { href, title: href, target: "_blank", rel: "noopener noreferrer" };
  const element = h(
    tag,
    { class: node.class, start, dir: tag === "p" && "auto", ...link },
    children.map((child) => drawMarkdown(child, copier)),
  );
  if (tag === "table") return h(".scrolls", element);
  if (tag === "pre")
    return h(".code", { dir: "ltr" }, h("header", h("span", language), copier(element.textContent)), element);
  return element;
}
