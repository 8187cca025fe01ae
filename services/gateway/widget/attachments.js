// A message's files, and the viewer that an image opens in.

import { fill, h } from "../console/shared/dom.js";
import { drawImage, isImage, save } from "../console/shared/files.js";
import { icon } from "../console/shared/icons.js";
import { iconButton } from "./controls.js";

const PREVIEW_PIXELS = 520;
/** A phone's browser refuses a much larger canvas. */
const VIEWED_PIXELS = 4096;

export const fileLabel = (name, detail) =>
  h("span.file-label", h("b", { dir: "auto" }, name), h("small", { dir: "auto" }, detail));

async function showImage(opener, blob, name, texts) {
  const close = () => viewer.close();
  const viewer = h(
    "dialog.viewer",
    {
      "aria-label": name,
      onclose: () => viewer.remove(),
      onclick: ({ target }) => target === viewer && close(),
      // Escape closes the viewer, and must not close the chat too.
      onkeydown: (event) => event.stopPropagation(),
    },
    h(
      "header",
      h("b", { dir: "auto" }, name),
      iconButton("download", texts.get("download", { name }), () => save(blob, name)),
      iconButton("close", texts.get("close"), close),
    ),
    await drawImage(blob, name, VIEWED_PIXELS),
  );
  opener.getRootNode().appendChild(viewer).showModal();
}

/** `load` returns the file's bytes. An image is loaded when it is scrolled into view, and anything else when pressed. */
export function attachment({ name, media_type, bytes }, load, { texts, signal }) {
  let image = null;
  const describe = (detail) => fill(node, icon("file"), fileLabel(name, detail));
  const onclick = async () => {
    if (image) return showImage(node, image, name, texts);
    try {
      save(await load(), name);
      describe(texts.size(bytes));
    } catch {
      describe(texts.get("fileFailed"));
    }
  };
  const node = h("button.file", {
    type: "button",
    part: "file",
    onclick,
    title: texts.get("download", { name }),
  });
  describe(texts.size(bytes));
  if (!isImage(media_type)) return node;
  const preview = async () => {
    const blob = await load();
    fill(node, await drawImage(blob, name, PREVIEW_PIXELS)).classList.add("image");
    [image, node.title] = [blob, texts.get("view", { name })];
  };
  const watcher = new IntersectionObserver((entries) => {
    if (signal.aborted || !entries.some(({ isIntersecting }) => isIntersecting)) return;
    watcher.disconnect();
    // An image that cannot be fetched or drawn stays a file to download.
    preview().catch(() => {});
  });
  watcher.observe(node);
  return node;
}
