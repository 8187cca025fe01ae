// The project's own workers, and the work that none of them has taken.

import { get } from "../api.js";
import { h } from "../shared/dom.js";
import { ago, count, number } from "../format.js";
import { badge, live, notice, status, table } from "../widgets.js";

const names = (list) => (list.length ? list.join(", ") : "–");

const row = ({ id, build, sdk, agents, tools, slots, running, draining }) => [
  h("code", { title: sdk }, id),
  h("code", build),
  status(draining ? "draining" : "active"),
  names(agents),
  names(tools),
  number(running),
  number(slots),
];

const backlog = ({ kind, name, count: waiting, oldest_at }) =>
  notice("warn", [
    `No worker has taken ${count(waiting, kind)} for `,
    h("code", name),
    ". The oldest came ",
    ago(oldest_at),
    ".",
  ]);

function draw({ workers, unclaimed }) {
  // Most projects have no code of their own.
  if (!workers.length && !unclaimed.length) return h("div");
  return h(
    "article.card.domain.your-workers",
    h(
      "header",
      h("h2", "Your workers"),
      workers.length ? badge(`${number(workers.length)} connected`, "good") : badge("none connected", "bad"),
    ),
    unclaimed.map(backlog),
    workers.length > 0 &&
      table(["Worker", "Build", "Mode", "Agents", "Tools", "Running", "Free slots"], workers.map(row)),
  );
}

export const yourWorkers = (signal, every) =>
  live({ signal, every, load: (signal) => get("workers", {}, signal), draw });
