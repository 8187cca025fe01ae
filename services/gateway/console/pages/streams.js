// Streams that are not conversations, such as those of your own processors.

import { list } from "../api.js";
import { h } from "../shared/dom.js";
import { Feed } from "../feed/feed.js";
import { showState } from "../feed/inspector.js";
import { ago } from "../format.js";
import { icon } from "../shared/icons.js";
import { href, route, streamHref } from "../routes.js";
import { button, empty, live, page } from "../widgets.js";

const PAGE = 100;
const POLL_MILLISECONDS = 5000;

function stream(segments, signal) {
  const whenEmpty = empty("streams", "This stream has no events", "They show here as they are appended.");
  const feed = new Feed({ segments, signal, whenEmpty });
  const bar = h(
    "header.bar",
    h("a.button.quiet", { href: href("streams"), "aria-label": "All streams" }, icon("back")),
    h(".heading", h("h1", segments.join("/"))),
    h(
      ".controls",
      button("State", () => showState(feed), {
        kind: "quiet",
        symbol: "state",
        title: "A processor's state",
      }),
    ),
  );
  return h("section.chat", bar, feed.node);
}

export function streams(signal) {
  if (route().rest.length) return stream(route().rest, signal);
  const path = h("input", {
    required: true,
    placeholder: "app/orders/17",
    "aria-label": "A stream's path",
    spellcheck: "false",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = streamHref(path.value.trim());
  };
  const row = ({ path, active_at }) =>
    h("a.entry", { href: streamHref(path) }, h("code.grows", path), h("small", ago(active_at)));
  const found = live({
    signal,
    every: POLL_MILLISECONDS,
    load: (signal, pages) => list("streams", {}, pages * PAGE, signal),
    draw: ({ items, next }) =>
      items.length
        ? h(".stack", h(".card.entries", items.map(row)), next && button("Show more", () => found.more()))
        : empty(
            "streams",
            "No streams of your own yet",
            "Try ",
            h("code", "everturn stream append app/orders/17 shop/placed"),
          ),
  });
  const opener = h("form.actions.opener", { onsubmit }, path, h("button.button", "Open"));
  return page("Streams", "Those of your app and your own processors, latest activity first.", opener, found);
}
