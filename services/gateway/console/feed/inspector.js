// Looking behind a feed: a processor's state at an offset, and what a model was sent.

import { get, list } from "../api.js";
import { h } from "../shared/dom.js";
import { json } from "../format.js";
import { encode } from "../routes.js";
import { copyButton, dialog, empty, facts, field, live } from "../widgets.js";

const copyable = (value) => h(".copyable", copyButton(JSON.stringify(value, null, 2)), json(value));

export function showModelRequest(conversation, attempt) {
  const draw = ({ model, agent, revision, attempt, body }) =>
    h(
      ".stack",
      facts({ Model: model, Agent: agent, Revision: revision, Attempt: attempt }),
      h(
        "p.muted",
        model === "demo"
          ? "The demo model is sent nothing. A real one would get this."
          : "The request's body, made again from the journal.",
      ),
      copyable(body),
    );
  const load = (signal) => conversation.get(`/model-requests/${attempt}`, signal);
  dialog("drawer", "Model request", (signal) => live({ signal, load, draw }));
}

function stateOf(processors, feed, at, signal) {
  // The agent comes first, and last one that folds every stream, which says least about this one.
  const rank = ({ id, streams }) => (id === "agent.agent" ? Number.MAX_SAFE_INTEGER : streams.length);
  const ordered = processors.toSorted((a, b) => rank(b) - rank(a));
  const processor = h(
    "select",
    { onchange: () => state.refresh() },
    ordered.map(({ id }) => h("option", id)),
  );
  const range = { min: 0, max: feed.head, value: at };
  const move = ({ target }) => {
    offset.value = slider.value = target.value;
    state.refresh();
  };
  const offset = h("input", { type: "number", ...range, onchange: move });
  const slider = h("input", {
    type: "range",
    "aria-label": "Offset",
    ...range,
    onchange: move,
    oninput: () => (offset.value = slider.value),
  });
  const state = live({
    signal,
    load: (signal) => get(`state/${encode(processor.value)}/${feed.path}`, { offset: offset.value }, signal),
    draw: ({ state }) => copyable(state),
  });
  return h(
    ".stack",
    h(".actions", field("Processor", processor), field(`Offset, of ${feed.head}`, offset)),
    slider,
    state,
  );
}

export function showState(feed, offset = feed.head) {
  dialog("drawer", "Processor state", (signal) =>
    live({
      signal,
      load: (signal) => list("processors", { stream: feed.path }, 200, signal),
      draw: ({ items }) =>
        items.length
          ? stateOf(items, feed, offset, signal)
          : empty("state", "No processor folds this stream"),
    }),
  );
}
