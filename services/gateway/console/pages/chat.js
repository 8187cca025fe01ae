// One conversation: its heading, its feed, and the box to write in.

import { conversationApi, list } from "../api.js";
import { fill, h, randomId, sleep } from "../dom.js";
import { Feed } from "../feed/feed.js";
import { showState } from "../feed/inspector.js";
import { tokens } from "../format.js";
import { icon } from "../icons.js";
import { conversationHref, href, memoryHref, route } from "../routes.js";
import { badge, button, dialog, empty, notice, sentence } from "../widgets.js";

const GATHER_MILLISECONDS = 400;

function describe(heading, { id, channel, title, principal, timezone, usage, forked_from: source, parent }) {
  const link = (text, { conversation, channel }) =>
    h("a", { href: conversationHref(conversation, channel) }, text);
  const facts = [
    title && h("span", id),
    principal && h("a", { href: memoryHref(principal), title: "What agents remember of this user" }, principal.user),
    timezone && h("span", timezone),
    usage?.input_tokens > 0 && h("span", tokens(usage)),
    source && link(`forked from ${source.conversation} at turn ${source.turn}`, source),
    parent && link(`a task of ${parent.conversation}`, parent),
  ];
  fill(heading, h("h1", { dir: "auto" }, title || id), h("p.meta", channel && badge(channel), facts));
}

function showInstructions(text) {
  dialog("drawer", "This conversation's instructions", () =>
    h(".stack", h("p.muted", "Your backend set these. They follow the agent's own."), h("pre", { dir: "auto" }, text)),
  );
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
  const pause = button("Pause", () => conversation.post("/pause"), {
    kind: "quiet",
    symbol: "pause",
    title: "Hold the agent",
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
  fill(controls, instructed, feed.toggle, state, pause).hidden = true;

  function show(about) {
    describe(heading, about);
    const isAtLimit = about.waiting_for.some(({ reason }) => reason === "step_limit");
    const why = isAtLimit
      ? "The turn has made as many model calls as it may without you."
      : "The agent is paused.";
    const clear = () => conversation.delete("/context-exhausted");
    instructions = about.instructions;
    [controls.hidden, pause.hidden, instructed.hidden] = [false, about.paused, !instructions];
    fill(
      notices,
      (about.paused || isAtLimit) &&
        notice(
          "warn",
          why,
          button("Resume", () => conversation.post("/resume")),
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

function composer(conversation, feed, signal) {
  const draftKey = `everturn.draft.${route().rest.length ? location.hash.split("?")[0] : ""}`;
  /** The same until the message changes or is stored, so that sending again after a failure adds no second one. */
  let key = randomId(12);
  let [isSending, chosen] = [false, undefined];
  const problem = h("div");
  const text = h("textarea", {
    rows: 1,
    dir: "auto",
    "aria-label": "Message",
    placeholder: "Write a message",
  });
  const agent = h("select", { "aria-label": "Agent" }, h("option", "default"));
  const send = h("button.button.primary", { "aria-label": "Send", title: "Send (Enter)" }, icon("send"));
  const cancel = () => feed.runningTurn() && conversation.post(`/turns/${feed.runningTurn()}/cancel`);
  const stop = button("Stop", cancel, { symbol: "stop", title: "Stop this turn (Esc)" });

  function edited() {
    key = randomId(12);
    send.disabled = !text.value.trim();
    sessionStorage.setItem(draftKey, text.value);
    text.style.height = "auto";
    if (text.value) text.style.height = `${text.scrollHeight}px`;
  }
  async function submit(event) {
    event.preventDefault();
    const message = { text: text.value, agent: chosen };
    if (isSending || !message.text.trim()) return;
    isSending = true;
    try {
      await conversation.post("/messages", message, { "idempotency-key": key });
      if (text.value.startsWith(message.text)) text.value = text.value.slice(message.text.length);
      edited();
      fill(problem);
      feed.scrollToEnd();
      if (!signal.aborted && !route().rest.length) location.replace(conversationHref(conversation.id));
    } catch (error) {
      fill(problem, notice("bad", `Not sent. ${sentence(error.message)}`));
    }
    isSending = false;
  }
  function offer(names) {
    const current = chosen ?? feed.agent() ?? "default";
    const all = new Set([...Array.from(agent.options, ({ value }) => value), current, ...names]);
    fill(
      agent,
      [...all].map((name) => h("option", { value: name, selected: name === current }, name)),
    );
  }
  text.addEventListener("input", edited);
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
    if (event.key === "Escape" && !event.isComposing) stop.click();
  });
  agent.addEventListener("change", () => {
    chosen = agent.value;
    edited();
  });
  feed.addEventListener("change", () => {
    stop.hidden = !feed.runningTurn();
    if (!chosen && feed.agent() && feed.agent() !== agent.value) offer([]);
  });
  // Without the list, the conversation's own agent still answers.
  list("agents", {}, 200, signal).then(
    ({ items }) => offer(items.map(({ name }) => name)),
    () => {},
  );
  [text.value, stop.hidden, send.disabled] = [sessionStorage.getItem(draftKey) ?? "", true, true];
  requestAnimationFrame(() => {
    edited();
    const isBrowsing = document.activeElement.matches("a.conversation:focus-visible");
    if (matchMedia("(pointer: fine)").matches && !isBrowsing) text.focus();
  });
  const hint = conversation.channel && h("small", `The reply also goes to ${conversation.channel}.`);
  return h(
    "div",
    problem,
    h("form.composer", { onsubmit: submit }, text, h(".line", agent, hint, h(".gap"), stop, send)),
  );
}
