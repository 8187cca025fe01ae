// What follows the messages: what the agent is doing, and what it needs from the user.

import { fill, h } from "../console/shared/dom.js";
import { icon } from "../console/shared/icons.js";
import { plain } from "../console/shared/json.js";
import { untilAnswered } from "./client.js";
import { button, facts, isRecord, notice } from "./controls.js";
import { questionForm } from "./form.js";

function questionRow({ wait, isInTranscript }, view) {
  const answer = (text) => view.send({ text, answers: wait.id });
  const choice = (text) => button(text, () => answer(text), { kind: "choice" });
  return h(
    ".question",
    { "data-question": wait.id },
    !isInTranscript &&
      h("p.bubble.verbatim", { part: "bubble assistant-bubble", dir: "auto" }, wait.question),
    wait.choices?.length > 0 &&
      h(
        ".choices",
        { part: "choices", role: "group", "aria-label": wait.question },
        wait.choices.map(choice),
      ),
    wait.schema && questionForm(wait, view.texts, answer),
  );
}

/** Only the gateway knows whether the user may decide, and a task's call is not in this conversation, so it is asked. */
function approvalRow({ wait }, view) {
  const { texts, conversation, signal } = view;
  const [node, path] = [h("div"), `approvals/${encodeURIComponent(wait.id)}`];
  const decide = (verdict) =>
    view.reporting(async () => {
      await conversation.client.post(path, { verdict });
      view.keepFocus();
      fill(node);
    });
  const show = ({ tool, arguments: given, status }) => {
    if (status !== "pending") return;
    const title = `${texts.get("approval")} ${texts.label("tool", tool)}`;
    const card = h(
      ".card.approval",
      { part: "card approval", role: "group", "aria-label": title },
      h("small", { dir: "auto" }, texts.get("approval")),
      h("header", h("b", { dir: "auto" }, texts.label("tool", tool))),
      facts(isRecord(given) ? given : { arguments: given }, texts, { isExact: true }),
      h(
        ".actions",
        button(texts.get("reject"), decide("reject")),
        button(texts.get("approve"), decide("approve"), { kind: "primary" }),
      ),
    );
    fill(node, card);
    view.announce(title);
  };
  const leaveToOperators = () => fill(node, notice("calm", "schedules", texts.get("review")));
  untilAnswered(() => conversation.client.get(path), signal).then(show, leaveToOperators);
  return node;
}

function accountRow({ wait: { integration, url } }, { texts }) {
  const name = texts.label("account", integration);
  if (!/^https?:\/\//.test(url)) return notice("calm", "connections", texts.get("accountOfOther", { name }));
  const link = { part: "button", href: url, target: "_blank", rel: "noopener noreferrer" };
  return h(
    ".card.account",
    { part: "card account" },
    h("p", { dir: "auto" }, texts.get("account", { name })),
    h("a.button.primary", link, h("span", texts.get("connect", { name })), icon("external")),
  );
}

/** Its node lasts as long as the call does, so that a report takes nobody's focus from its button. */
function backgroundRow({ call }, view) {
  const name = view.texts.label("tool", call.tool);
  const cancel = view.reporting(() => view.conversation.post(`turns/${call.turns[0]}/cancel`));
  const [bar, words] = [h("progress", { "aria-label": name }), h("small", { dir: "auto" })];
  const update = ({ call: { progress } }) => {
    if (progress?.fraction != null) bar.value = plain(progress.fraction);
    fill(words, progress?.message ?? view.texts.get("working"));
  };
  const header = h(
    "header",
    h("b", { dir: "auto" }, name),
    button(view.texts.get("cancel"), cancel, { kind: "link" }),
  );
  return Object.assign(h(".card.background", { part: "card progress" }, header, bar, words), { update });
}

const noticeRow = ({ symbol, text }) => notice("calm", symbol, text);

const workingRow = ({ text }, { texts }) =>
  h(
    ".working",
    { part: "working" },
    h("span.dots", { "aria-hidden": "true" }, h("i"), h("i"), h("i")),
    h(text ? "small" : "small.unseen", { dir: "auto" }, text ?? texts.get("working")),
  );

export const PROMPT_ROWS = {
  question: questionRow,
  approval: approvalRow,
  account: accountRow,
  background: backgroundRow,
  notice: noticeRow,
  working: workingRow,
};

function statusRow({ conversation, texts }) {
  const say = (symbol, name) => ({
    kind: "notice",
    key: "status",
    version: name,
    symbol,
    text: texts.get(name),
  });
  const waitsFor = (...kinds) => kinds.some((kind) => conversation.waits(kind).length);
  if (conversation.isPaused) return say("person", "paused");
  if (waitsFor("review", "resume")) return say("schedules", "review");
  if (!conversation.turns.size || waitsFor("question", "approval", "account")) return null;
  if (waitsFor("worker", "sleep", "signal")) return say("schedules", "waiting");
  const isAwaited = ({ background, turns }) => !background && turns.some((id) => conversation.turns.has(id));
  const call = [...conversation.calls.values()].findLast(isAwaited);
  const text = call && (call.progress?.message ?? texts.ownLabel("tool", call.tool) ?? texts.get("working"));
  return { kind: "working", key: "status", version: text, text };
}

export function promptRows(view) {
  const { conversation } = view;
  const asked = new Set([...conversation.messages.values()].map(({ question }) => question?.id));
  const ofWaits = (kind) =>
    conversation.waits(kind).map((wait) => {
      const isInTranscript = kind === "question" && asked.has(wait.id);
      return { kind, key: `${kind} ${wait.id}`, version: isInTranscript, wait, isInTranscript };
    });
  const background = [...conversation.calls.values()].filter(
    (call) => call.background && call.status === "running",
  );
  return [
    // A person who has taken over does not read the answers to the agent's question.
    ...(conversation.isPaused ? [] : ofWaits("question")),
    ...ofWaits("approval"),
    ...ofWaits("account"),
    ...background.map((call) => ({ kind: "background", key: `call ${call.id}`, call })),
    statusRow(view),
  ].filter(Boolean);
}
