// One function for each kind of row.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, between, clock, json, number, tokens } from "../format.js";
import { icon } from "../icons.js";
import { showFork } from "../pages/fork.js";
import { badge, button, live, notice, sentence } from "../widgets.js";
import { toolCall } from "./calls.js";
import { showState } from "./inspector.js";
import { markdown } from "./markdown.js";

const EVENTS_SHOWN = 50;
/** What one page of the API holds. */
const MOST_EVENTS = 1000;
const FINISHES = {
  length: "cut off at its limit",
  refusal: "refused",
  silent: "stayed silent",
  calls: "left calls to its client",
};
const PROGRESS = { queued: "Queued", running: "Working", waiting: "Waiting for a person" };

function message({ text, files, principal, policy, turn, time }) {
  return h(
    ".row.message",
    h(
      ".bubble",
      { dir: "auto" },
      text || (!files.length && h("span.muted", "History or results from a client")),
      files.length > 0 &&
        h(
          ".files",
          files.map((name) => badge(name)),
        ),
    ),
    h(
      "p.meta",
      principal && h("span", principal.user),
      policy === "context" && h("span", "context only"),
      turn.status === "queued" && h("span", "queued"),
      ago(time),
    ),
  );
}

function reply({ offset, markdown: kept, streaming, last_error, is_open }, feed) {
  const overlay = feed.overlays.get(offset);
  const blocks = overlay && overlay.attempt === streaming ? overlay.blocks : kept;
  return h(
    ".row.reply",
    { "aria-busy": is_open && "true" },
    h(".markdown", { "data-reply": offset }, blocks.map(markdown)),
    last_error && !streaming && notice("warn", `${sentence(last_error.message)} Trying again…`),
  );
}

function events({ offset, type, count, excerpt, time }, feed) {
  const event = ({ offset, payload, author, time }) =>
    h(
      ".event",
      h(
        ".line",
        h("p.meta.grows", h("span", `offset ${offset}`), h("span", author.name ?? author.kind), clock(time)),
        button("State here", () => showState(feed, offset), { kind: "quiet", symbol: "state" }),
      ),
      json(payload),
    );
  const ontoggle = ({ target }) => {
    if (target.children.length > 1) return;
    const found = live({
      signal: feed.signal,
      load: (signal, pages) =>
        get(
          `streams/${feed.path}`,
          { after: offset - 1, limit: Math.min(count, pages * EVENTS_SHOWN, MOST_EVENTS) },
          signal,
        ),
      draw: ({ items }) =>
        h(
          ".stack",
          items.map(event),
          items.length < Math.min(count, MOST_EVENTS) && button("Show more", () => found.more()),
        ),
    });
    target.append(found);
  };
  const summary = h(
    "summary",
    icon("chevron"),
    h("span.offset", offset),
    h("code", type),
    count > 1 && badge(`× ${number(count)}`),
    h("small.grows", excerpt !== "{}" && excerpt),
    clock(time),
  );
  return h(".row.events", h("details", { ontoggle }, summary));
}

function timelineButton(turn, feed) {
  const node = button("Timeline", () => (node.ariaExpanded = feed.toggleTimeline(turn.id)), {
    kind: "quiet",
    symbol: "timeline",
  });
  node.ariaExpanded = feed.hasTimeline(turn.id);
  return node;
}

function ended({ turn }, feed) {
  const retry = () => feed.conversation.post(`/turns/${turn.id}/retry`);
  const facts = [between(turn.created_at, turn.ended_at), turn.usage && tokens(turn.usage), turn.model];
  return h(
    ".row.turn",
    turn.error &&
      notice(
        "bad",
        `${sentence(turn.error.message)} (${turn.error.code})`,
        button("Retry", retry, { symbol: "retry" }),
      ),
    h(
      ".line",
      turn.status === "cancelled" && badge("stopped"),
      FINISHES[turn.finish] && badge(FINISHES[turn.finish], "warn"),
      h(
        "p.meta.grows",
        facts.map((fact) => fact && h("span", fact)),
      ),
      timelineButton(turn, feed),
      button("Fork", () => showFork(feed.conversation, turn), {
        kind: "quiet",
        symbol: "fork",
        title: "Start a new conversation from here",
      }),
    ),
    feed.timelineSlot(turn.id),
  );
}

function progress({ turn }, feed) {
  const line = h(
    ".line",
    h(`i.pulse.${turn.status}`),
    h("p.meta.grows", PROGRESS[turn.status]),
    timelineButton(turn, feed),
  );
  return h(".row.turn.progress", line, feed.timelineSlot(turn.id));
}

const call = (row, feed) => h(".row", toolCall(row.call, feed.conversation));

export const ROWS = { message, reply, call, events, ended, progress };
