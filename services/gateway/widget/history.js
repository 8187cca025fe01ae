// The list of a user's own conversations.

import { fill, h } from "../console/shared/dom.js";
import { icon } from "../console/shared/icons.js";
import { button, notice } from "./controls.js";

const PAGE_CONVERSATIONS = 30;

/** `open` is called with the id of the conversation that the user chooses. */
export function historyList({ client, texts, current, open }) {
  const [list, rest] = [h("ul"), h(".rest", h("p.loading", texts.get("loading")))];
  const entry = ({ id, title, active_at }) =>
    h(
      "li",
      h(
        "button",
        {
          type: "button",
          part: "conversation",
          "aria-current": id === current && "true",
          onclick: () => open(id),
        },
        h(
          "span",
          h("b", h("bdi", title || texts.get("newChat"))),
          h("small", h("bdi", texts.time(active_at))),
        ),
        icon("chevron"),
      ),
    );
  async function read(cursor) {
    try {
      const { items, next } = await client.get("conversations", { limit: PAGE_CONVERSATIONS, cursor });
      const entries = items.map(entry);
      list.append(...entries);
      if (cursor) entries[0]?.firstChild.focus();
      const isEmpty = !next && !list.hasChildNodes();
      fill(
        rest,
        next && button(texts.get("more"), () => read(next), { kind: "link" }),
        isEmpty && h("p", texts.get("noHistory")),
      );
    } catch (problem) {
      fill(
        rest,
        notice(
          "bad",
          "warning",
          texts.ofProblem(problem),
          button(texts.get("retry"), () => read(cursor)),
        ),
      );
    }
  }
  read();
  return h("nav.history", { "aria-label": texts.get("history") }, list, rest);
}
