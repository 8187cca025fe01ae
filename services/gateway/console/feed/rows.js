// One function for each kind of row.

import { get } from "../api.js";
import { h } from "../shared/dom.js";
import { ago, between, clock, duration, json, number, tokens, words } from "../format.js";
import { icon } from "../shared/icons.js";
import { showFork } from "../pages/fork.js";
import { badge, button, live, notice, sentence } from "../widgets.js";
import { attachments } from "./attachments.js";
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
const POLICIES = { steer: "sent to steer", interrupt: "sent to interrupt" };
const PROGRESS = { queued: "Queued", running: "Working" };
/** What a turn says of each kind of wait. The kinds that are not here need a person. */
const WAITS = {
  question: () => "Waiting for the user's answer",
  review: () => "Waiting for a person's review",
  worker: ({ name }) => ["Waiting for a worker that runs ", h("code", name)],
  sleep: ({ until }) => ["Sleeping, and wakes ", ago(until)],
  signal: ({ name }) => ["Waiting for the signal ", h("code", name)],
};

/** Says what a message did to the turn before it. A client may give a policy when no turn is running, to no effect. */
function purposeOf({ offset, policy, turn, time }, feed) {
  if (policy === "context") return "context only";
  const rows = [...feed.rows.values()];
  if (rows.some(({ answered_by }) => answered_by === turn.id)) return "answers the question";
  const wasOpen = (row) => row.turn && row.offset < offset && !(row.turn.ended_at <= time);
  return POLICIES[policy] && rows.some(wasOpen) && POLICIES[policy];
}

function message(row, feed) {
  const { text, files, principal, turn, time } = row;
  const purpose = purposeOf(row, feed);
  return h(
    turn.id === feed.linkedTurn ? ".row.message.is-linked" : ".row.message",
    (text || !files.length) &&
      h(".bubble", { dir: "auto" }, text || h("span.muted", "History or results from a client")),
    attachments(feed.conversation, turn.id, files),
    h(
      "p.meta",
      principal && h("span", principal.user),
      purpose && h("span", purpose),
      turn.status === "queued" && h("span", "queued"),
      ago(time),
    ),
  );
}

const decider = ({ user, token }) => user ?? token;

function personReply({ offset, markdown: blocks, name, files, by, time }, feed) {
  return h(
    ".row.person-reply",
    h(
      "p.line",
      icon("person"),
      h("b", name ?? "A person"),
      h("small", `replied with the token ${by.token}, `, ago(time)),
    ),
    h(".markdown", blocks.map(markdown)),
    attachments(feed.conversation, offset, files),
  );
}

const aside = (symbol, ...words) => h("p.line.aside", icon(symbol), h("span", words));

const handoff = ({ agent, by }) =>
  h(".row", aside("handoff", "Handed off to ", h("code", agent), by && ` by ${decider(by)}`));

function ruling({ subject, verdict, text, error }, feed) {
  const isMessage = [...feed.rows.values()].some(
    ({ kind, offset }) => kind === "message" && offset === subject,
  );
  const words =
    verdict === "blocked"
      ? [
          `The guards blocked the ${isMessage ? "message" : "reply"}. `,
          error && sentence(error.message),
          text && " The user was told:",
        ]
      : isMessage
        ? "The guards rewrote the message. The agent saw:"
        : "The guards rewrote the reply. The user saw:";
  return h(".row.ruling", aside("guard", words), text && h("pre.prose", { dir: "auto" }, text));
}

/** An operator's answer is stored as the user's, so the form says so. */
function answerForm({ id, choices = [], schema }, feed) {
  const answer = (text) => feed.conversation.post("/messages", { text, answers: id });
  const text = h("input", {
    placeholder: schema ? "An answer in JSON" : "Another answer",
    "aria-label": "Answer",
  });
  const send = button("Answer", () => answer(text.value));
  text.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && send.click());
  return h(
    "details",
    h("summary", icon("chevron"), h("small", "Answer as the user")),
    h(
      ".stack",
      schema && json(schema),
      h(
        ".actions",
        choices.map((choice) => button(choice, () => answer(choice))),
        text,
        send,
      ),
    ),
  );
}

function question({ question: asked, answered_by, is_open }, feed) {
  const state = is_open
    ? badge("open", "warn")
    : answered_by
      ? badge("answered", "good")
      : badge("not answered");
  return h(
    ".row.card.question",
    h(
      ".line",
      h("h3.grows", "A question to the user"),
      is_open && h("small", "expires ", ago(asked.expires_at)),
      state,
    ),
    h("p.prose", { dir: "auto" }, asked.question),
    asked.choices &&
      h(
        ".files",
        asked.choices.map((choice) => badge(choice)),
      ),
    is_open && answerForm(asked, feed),
  );
}

function result({ call, text }, feed) {
  const tool = [...feed.rows.values()].find((row) => row.call?.id === call)?.call.tool;
  const summary = h(
    "summary.aside",
    icon("chevron"),
    h("span", "The agent got the result of ", tool ? h("code", tool) : "a background call"),
  );
  return h(".row.result", h("details", summary, h("pre.prose", { dir: "auto" }, text)));
}

function reply({ offset, markdown: kept, streaming, last_error, is_guarded, is_open }, feed) {
  const overlay = feed.overlays.get(offset);
  const blocks = overlay && overlay.attempt === streaming ? overlay.blocks : kept;
  return h(
    ".row.reply",
    { "aria-busy": is_open && "true" },
    h(".markdown", { "data-reply": offset }, blocks.map(markdown)),
    is_guarded && !is_open && aside("guard", "The user sees this only if the guards allow it."),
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

const warnings = (turn) => turn.warnings?.map(({ message }) => notice("warn", sentence(message)));

function ended({ turn }, feed) {
  const retry = () => feed.conversation.post(`/turns/${turn.id}/retry`);
  const facts = [between(turn.created_at, turn.ended_at), turn.usage && tokens(turn.usage), turn.model];
  return h(
    ".row.turn",
    warnings(turn),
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

function waited({ wait, error, is_open, time }) {
  const isSleep = wait.kind === "sleep";
  // The row's time is a moment later than the one from which the sleep was counted.
  const length = isSleep && duration(Math.round((Date.parse(wait.until) - Date.parse(time)) / 100) * 100);
  const state = is_open ? "waiting" : (error?.code ?? (isSleep ? "over" : "received"));
  return h(
    ".row.wait",
    h(
      ".line",
      icon(isSleep ? "schedules" : "webhooks"),
      isSleep ? h("span", `Sleep for ${length}`) : h("span", "Signal ", h("code", wait.name)),
      h("span", { title: error?.message }, badge(words(state), is_open || error ? "warn" : "good")),
    ),
  );
}

function progress({ turn }, feed) {
  const waits = turn.waiting_for ?? [];
  const told = waits.filter(({ kind }) => WAITS[kind]).map((wait) => WAITS[wait.kind](wait));
  const states = [PROGRESS[turn.status], told.length < waits.length && "Waiting for a person", ...told];
  const held = waits.map(({ error }) => error && notice("warn", sentence(error.message)));
  const line = h(
    ".line",
    h(`i.pulse.${turn.status}`),
    h(
      "p.meta.grows",
      states.map((state) => state && h("span", state)),
    ),
    timelineButton(turn, feed),
  );
  return h(".row.turn.progress", warnings(turn), held, line, feed.timelineSlot(turn.id));
}

const call = (row, feed) => h(".row", toolCall(row.call, feed.conversation));

export const ROWS = {
  message,
  reply,
  person_reply: personReply,
  handoff,
  ruling,
  question,
  result,
  call,
  wait: waited,
  events,
  ended,
  progress,
};
