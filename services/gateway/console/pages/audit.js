// The project's audit trail.

import { list } from "../api.js";
import { h } from "../shared/dom.js";
import { ago, words } from "../format.js";
import { may } from "../session.js";
import { badge, button, empty, live, page, table } from "../widgets.js";

const PAGE = 100;
const POLL_MILLISECONDS = 10_000;

const row = ({ time, by, action, target, failed_with }) => [
  ago(time),
  h("span", { title: by.id }, by.name, " ", badge(by.kind)),
  h("span", words(action), " ", failed_with && badge(`failed with ${failed_with}`, "bad")),
  h("code", target),
];

export function audit(signal) {
  if (!may("admin")) return empty("lock", "This needs the scope admin", "The audit trail shows who changed what.");
  const found = live({
    signal,
    every: POLL_MILLISECONDS,
    load: (signal, pages) => list("audit", {}, pages * PAGE, signal),
    draw: ({ items, next }) =>
      items.length
        ? h(
            ".stack",
            h(".card", table(["When", "Who", "Action", "Target"], items.map(row))),
            next && button("Show more", () => found.more()),
          )
        : empty("audit", "Nothing has been changed yet", "Declarations, removals and verdicts show here."),
  });
  return page("Audit", "Who changed the project or gave a verdict, newest first.", found);
}
