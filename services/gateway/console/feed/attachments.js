// The files of a message or of a person's reply.

import { h } from "../shared/dom.js";
import { drawImage, isImage, save } from "../shared/files.js";
import { button, dialog } from "../widgets.js";

/** Each is a button, which shows an image and downloads anything else. */
export function attachments(conversation, message, names) {
  const open = (name, index) => async () => {
    const blob = await conversation.file(`/messages/${message}/files/${index}`);
    const image = isImage(blob.type) && (await drawImage(blob, name).catch(() => null));
    if (!image) return save(blob, name);
    const download = button("Download", () => save(blob, name), { symbol: "download" });
    dialog("drawer", name, () => h(".stack", h("div", image), h(".actions", download)));
  };
  return (
    names.length > 0 &&
    h(
      ".files",
      names.map((name, index) => button(name, open(name, index), { symbol: "file" })),
    )
  );
}
