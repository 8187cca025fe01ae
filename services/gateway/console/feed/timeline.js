// The picture of one turn: a lane for each piece of work, on one axis of time.

import { h } from "../shared/dom.js";
import { duration, milliseconds, number, words } from "../format.js";
import { icon } from "../shared/icons.js";
import { session } from "../session.js";
import { copyButton, live } from "../widgets.js";
import { showModelRequest } from "./inspector.js";

const POLL_MILLISECONDS = 1000;
const NAMES = { queue: "Queue", pause: "Paused", app: "Your app", model: "Model", sleep: "Sleep" };
/** What each colour means, in the legend's order. */
const LOOKS = {
  model: "model",
  tool: "tool",
  guard: "guard",
  code: "your code",
  waiting: "waiting",
  parked: "parked",
  person: "waiting for a person",
  failed: "failed",
  backoff: "before a retry",
  lost: "worker lost, taken over",
  uncertain: "uncertain",
};

function look({ kind }, { phase, end }) {
  if (phase === "person" || phase === "backoff" || phase === "parked") return phase;
  if (end === "taken_over") return "lost";
  if (end === "failed" || end === "uncertain") return end;
  if (phase === "waiting") return phase;
  return ["tool", "guard", "code"].includes(kind) ? kind : "model";
}

function trace(id) {
  if (!id) return null;
  if (!session.trace_url)
    return h(
      ".line.trace",
      h("small", { title: "Set EVERTURN_TRACE_URL to make this a link" }, "Trace ", h("code", id)),
      copyButton(id),
    );
  const href = session.trace_url.replaceAll("{trace_id}", encodeURIComponent(id));
  return h(
    "a.button.quiet.trace",
    { href, target: "_blank", rel: "noopener noreferrer" },
    icon("external"),
    "Open trace",
  );
}

function draw({ turn, lanes, trace_id, now }, conversation) {
  const start = milliseconds(turn.created_at);
  const times = lanes.flatMap(({ spans }) => spans.map(({ from }) => milliseconds(from)));
  const end = turn.ended_at ? milliseconds(turn.ended_at) : Math.max(now, ...times);
  const share = (span) => `${(100 * span) / Math.max(end - start, 1e-3)}%`;
  const extent = ({ from, to }) => [milliseconds(from), to ? milliseconds(to) : end];
  const bar = (lane, span) => {
    const [from, to] = extent(span);
    const title = [
      LOOKS[look(lane, span)],
      duration(to - from),
      span.end && words(span.end),
      span.worker,
      span.error?.message,
    ]
      .filter(Boolean)
      .join(" · ");
    const attributes = {
      title,
      style: { left: `min(${share(from - start)}, 100% - 3px)`, width: share(to - from) },
    };
    const classes = `span-bar.is-${look(lane, span)}`;
    if (lane.kind !== "model" || span.phase !== "attempt") return to > from && h(`i.${classes}`, attributes);
    const onclick = () => showModelRequest(conversation, span.offset);
    return h(`button.${classes}`, { ...attributes, onclick, "aria-label": `Show the request: ${title}` });
  };
  const row = (lane) => {
    const { kind, name, usage, spans } = lane;
    const attempt = kind === "model" && spans.findLast(({ phase }) => phase === "attempt");
    const label = kind === "compaction" ? "Summary" : (name ?? NAMES[kind]);
    const onclick = () => showModelRequest(conversation, attempt.offset);
    return h(
      ".lane",
      attempt
        ? h("button.label.name", { onclick, title: `Show what ${name} was sent` }, name.split("/").at(-1))
        : h("span.label", { title: label }, label),
      h(
        ".track",
        spans.map((span) => bar(lane, span)),
      ),
      h(
        "small.tokens",
        { title: usage && "Tokens in and out" },
        usage && `${number(usage.input_tokens)} → ${number(usage.output_tokens)}`,
      ),
      h("small", duration(extent(spans.at(-1))[1] - extent(spans[0])[0])),
    );
  };
  const used = new Set(lanes.flatMap((lane) => lane.spans.map((span) => look(lane, span))));
  const key = ([name, meaning]) => used.has(name) && h("small", h(`i.swatch.is-${name}`), meaning);
  const axis = h(
    ".lane.axis",
    h("span"),
    h(
      ".ticks",
      [0, 0.5, 1].map((part) => h("small", part ? duration(part * (end - start)) : "0")),
    ),
  );
  return h(
    "div",
    h(".lanes", lanes.map(row), axis),
    h("footer", h(".legend", Object.entries(LOOKS).map(key)), trace(trace_id)),
  );
}

export function timeline(feed, turn) {
  let last;
  const picture = live({
    signal: feed.signal,
    every: POLL_MILLISECONDS,
    async load(signal) {
      if (last && (last.turn.ended_at || !picture.isConnected)) return last;
      last = {
        ...(await feed.conversation.get(`/turns/${turn}/timeline`, signal)),
        now: Date.now(),
      };
      return last;
    },
    draw: (found) => draw(found, feed.conversation),
  });
  return h("figure.card.timeline", { "aria-label": `The timeline of turn ${turn}` }, picture);
}
