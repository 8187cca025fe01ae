// One conversation: its heading, its feed, and the box to write in.

import { conversationApi, list } from "../api.js";
import { fill, h, sleep } from "../shared/dom.js";
import { Feed } from "../feed/feed.js";
import { showState } from "../feed/inspector.js";
import { tokens } from "../format.js";
import { icon } from "../shared/icons.js";
import { conversationHref, href, memoryHref, route } from "../routes.js";
import { badge, button, dialog, empty, field, live, notice } from "../widgets.js";
import { composer } from "./composer.js";

const GATHER_MILLISECONDS = 400;

function describe(heading, { id, channel, title, principal, timezone, usage, forked_from: source, parent }) {
  const link = (text, { conversation, channel }) =>
    h("a", { href: conversationHref(conversation, channel) }, text);
  const facts = [
    title && h("span", id),
    principal &&
      h("a", { href: memoryHref(principal), title: "What agents remember of this user" }, principal.user),
    timezone && h("span", timezone),
    usage?.input_tokens > 0 && h("span", tokens(usage)),
    source && link(`forked from ${source.conversation} at turn ${source.turn}`, source),
    parent && link(`a task of ${parent.conversation}`, parent),
  ];
  fill(heading, h("h1", { dir: "auto" }, title || id), h("p.meta", channel && badge(channel), facts));
}

function showInstructions(text) {
  dialog("drawer", "This conversation's instructions", () =>
    h(
      ".stack",
      h("p.muted", "Your backend set these. They follow the agent's own."),
      h("pre", { dir: "auto" }, text),
    ),
  );
}

function showHandoff(conversation, current) {
  dialog("sheet", "Hand off to another agent", (signal, close) => {
    const draw = ({ items }) => {
      const others = [...new Set([...items.map(({ name }) => name), "default"])].filter(
        (name) => name !== current,
      );
      if (!others.length) return h("p.muted", "This project has no other agent.");
      const agent = h(
        "select",
        { name: "agent" },
        others.map((name) => h("option", { value: name }, name)),
      );
      const handOff = () => conversation.post("/handoffs", { agent: agent.value }).then(close);
      return h(
        ".stack",
        field("Agent", agent, "It answers from the next turn on, and sees the whole history."),
        h(".actions.end", button("Hand off", handOff, { kind: "primary" })),
      );
    };
    return live({ signal, load: (signal) => list("agents", {}, 200, signal), draw });
  });
}

export function chat(id, channel, onChange, signal) {
  const conversation = conversationApi(id, channel);
  const [heading, notices, controls] = [h(".heading"), h(".notices"), h(".controls")];
  const feed = new Feed({
    segments: ["conversations", channel, id],
    conversation,
    linkedTurn: route().query.get("turn"),
    signal,
    whenEmpty: empty(
      "conversations",
      "Start a conversation",
      "Every message is kept, and a reply goes on if you leave.",
    ),
  });
  const box = composer(conversation, feed, signal);
  const pause = button("Take over", () => conversation.post("/pause").then(box.reply), {
    kind: "quiet",
    symbol: "person",
    title: "Pause the agent, and reply yourself",
  });
  const handOff = button("Hand off", () => showHandoff(conversation, feed.agent()), {
    kind: "quiet",
    symbol: "handoff",
    title: "Hand off to another agent",
  });
  const state = button("State", () => showState(feed), {
    kind: "quiet",
    symbol: "state",
    title: "A processor's state",
  });
  let instructions;
  const instructed = button("Instructions", () => showInstructions(instructions), {
    kind: "quiet",
    symbol: "instructions",
    title: "This conversation's instructions",
  });
  fill(controls, instructed, feed.toggle, state, handOff, pause).hidden = true;

  function show(about) {
    describe(heading, about);
    box.show(about);
    const isAtLimit = about.waiting_for.some(({ reason }) => reason === "step_limit");
    const [why, action] = about.paused
      ? ["A person has taken over, so the agent is paused.", "Hand back"]
      : ["The turn has made as many model calls as it may without you.", "Resume"];
    const clear = () => conversation.delete("/context-exhausted");
    instructions = about.instructions;
    [controls.hidden, pause.hidden, instructed.hidden] = [false, about.paused, !instructions];
    fill(
      notices,
      (about.paused || isAtLimit) &&
        notice(
          "warn",
          why,
          button(action, () => conversation.post("/resume")),
        ),
      about.context_exhausted &&
        notice("bad", "The history does not fit the model.", button("Try recovery again", clear)),
    );
  }
  let [isStale, isReading] = [false, false];
  feed.addEventListener("change", async ({ detail: isNews }) => {
    isStale = true;
    if (isReading) return;
    for (isReading = true; isStale && !signal.aborted; await sleep(GATHER_MILLISECONDS, signal)) {
      isStale = false;
      // The feed reports what is wrong with the connection, and the next change asks again.
      if (feed.rows.size) await conversation.get("", signal).then(show, () => {});
      else describe(heading, { id: "New conversation" });
      if (isNews) onChange();
    }
    isReading = false;
  });
  describe(heading, { id });
  const back = h(
    "a.button.quiet.back",
    { href: href("conversations"), "aria-label": "All conversations" },
    icon("back"),
  );
  return h("section.chat", h("header.bar", back, heading, controls), feed.node, h(".foot", notices, box));
}
