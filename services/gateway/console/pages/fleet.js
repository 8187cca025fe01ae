// Which worker owns which partition, how far behind each is, and what is owed.

import { get } from "../api.js";
import { h, reconcile } from "../shared/dom.js";
import { ago, count, number, words } from "../format.js";
import { streamHref } from "../routes.js";
import { may } from "../session.js";
import { badge, empty, facts, live, page, status, table } from "../widgets.js";
import { yourWorkers } from "./workers.js";

const POLL_MILLISECONDS = 5000;
const COLOURS = 6;
/** Cursors are saved each second, so a busy partition always lags a little. */
const NOTABLE_LAG = 100;

function health({ workers, partitions, owed }) {
  if (!workers.some(({ mode }) => mode === "active")) return badge("no active worker", "bad");
  if (partitions.some(({ is_moving }) => is_moving)) return badge("moving", "busy");
  if (owed.some(({ reason }) => reason)) return badge("stopped streams", "bad");
  return partitions.some(({ lag }) => lag >= NOTABLE_LAG)
    ? badge("behind", "warn")
    : badge("healthy", "good");
}

function domain(report) {
  const { name, workers, partitions, owed, owed_count } = report;
  const colour = (id) => {
    const index = workers.findIndex((worker) => worker.id === id);
    return index < 0 ? "unowned" : `worker-${index % COLOURS}`;
  };
  const cell = ({ partition, owner, lag, epoch, is_moving }) => {
    const title = `Partition ${partition}: ${owner ?? "no owner"}, epoch ${epoch}, lag ${lag}${is_moving ? ", moving" : ""}`;
    return h(`i.${colour(owner)}${is_moving ? ".is-moving" : ""}${lag >= NOTABLE_LAG ? ".is-behind" : ""}`, {
      title,
    });
  };
  const lagOf = (some) => number(some.reduce((sum, { lag }) => sum + lag, 0));
  const worker = ({ id, mode, host, build, streams, running, queued }) => {
    const own = partitions.filter(({ owner }) => owner === id);
    const label = h(
      "span.line",
      { title: `${id}, build ${build}` },
      h(`i.swatch.${colour(id)}`),
      h("code", host),
    );
    return [label, status(mode), own.length, lagOf(own), number(streams), number(running), number(queued)];
  };
  const debt = ({ project, path, processor, waiting_for, until, reason }) => [
    h("a", { href: streamHref(path, project) }, project === "default" ? path : `${project}: ${path}`),
    processor,
    h("span", { title: reason }, badge(words(waiting_for), reason ? "bad" : "plain")),
    until ? ago(until) : "–",
  ];
  const shown = owed.length < owed_count ? `, of which the first ${owed.length}` : "";
  return h(
    "article.card.domain",
    h(
      "header",
      h("h2", name),
      health(report),
      h(".gap"),
      facts({ Lag: lagOf(partitions), Owed: number(owed_count) }),
    ),
    h(
      ".partitions",
      { role: "img", "aria-label": count(partitions.length, "partition") },
      partitions.map(cell),
    ),
    workers.length > 0 &&
      table(["Worker", "Mode", "Partitions", "Lag", "In memory", "Running", "Queued"], workers.map(worker)),
    owed.length > 0 &&
      h(
        "details",
        h("summary", `Owed by ${count(owed_count, "stream")}${shown}`),
        table(["Stream", "Processor", "Waits for", "Next look"], owed.map(debt)),
      ),
  );
}

export function fleet(signal) {
  const cards = h(".stack");
  const draw = ({ domains }) => {
    reconcile(cards, domains, { key: ({ name }) => name, draw: domain });
    return domains.length
      ? cards
      : empty(
          "fleet",
          "No worker has started",
          "Start ",
          h("code", "everturn-agent"),
          " to answer conversations.",
        );
  };
  const content = may("root")
    ? live({ signal, every: POLL_MILLISECONDS, load: (signal) => get("/v1/fleet", {}, signal), draw })
    : empty(
        "lock",
        "This needs the root token",
        "The fleet serves every project. Sign in with ",
        h("code", "EVERTURN_TOKEN"),
        " to see it.",
      );
  return page(
    "Fleet",
    "Each bar is a partition, in the colour of the worker that owns it.",
    yourWorkers(signal, POLL_MILLISECONDS),
    content,
  );
}
