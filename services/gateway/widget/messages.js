// One function for each kind of row in the list of messages.

import { h } from "../console/shared/dom.js";
import { icon } from "../console/shared/icons.js";
import { parse } from "../console/shared/json.js";
import { drawMarkdown } from "../console/shared/markdown.js";
import { attachment, fileLabel } from "./attachments.js";
import { button, facts, iconButton, isRecord, notice } from "./controls.js";

export function drawBlock(node, texts) {
  // There is no clipboard on plain HTTP.
  const copier = (code) =>
    navigator.clipboard && iconButton("copy", texts.get("copy"), () => navigator.clipboard.writeText(code));
  return drawMarkdown(node, copier);
}

function recordIn(text) {
  try {
    const value = parse(text);
    return isRecord(value) ? value : null;
  } catch {
    return null;
  }
}

/** A form's answer travels as JSON, and is shown with the labels of the question's `schema`. */
function userBubble(text, schema, texts) {
  const answer = schema?.properties && recordIn(text);
  const content = answer ? facts(answer, texts, { titles: schema.properties }) : text;
  return text && h(".bubble", { part: "bubble user-bubble", dir: "auto" }, content);
}

function filesOf({ id, files, call }, view) {
  const { client, path } = view.conversation;
  const load = (index) => () => client.download(`${path}/messages/${encodeURIComponent(id)}/files/${index}`);
  const all = files ?? call?.files ?? [];
  return (
    all.length > 0 &&
    h(
      ".files",
      all.map((file, index) => attachment(file, load(index), view)),
    )
  );
}

function shownResult({ tool, result }, texts) {
  const record = result && recordIn(result);
  return h(
    ".card.result",
    { part: "card result" },
    h("header", icon("check"), h("b", { dir: "auto" }, texts.label("tool", tool))),
    record ? facts(record, texts) : result && h("p.verbatim", { dir: "auto" }, result),
  );
}

function failure({ error, turn, text }, mayRetry, view) {
  const words = view.texts.ofTurnError(error);
  // A guard's own words to the user say enough, and the same message would be blocked again.
  if (error.code === "guard_blocked") return !text && notice("calm", "guard", words);
  const retry = view.reporting(() => view.conversation.post(`turns/${turn}/retry`));
  return notice("bad", "warning", words, mayRetry && button(view.texts.get("retry"), retry));
}

export const authorOf = ({ role, person }, texts) =>
  person ? (person.name ?? texts.get("person")) : texts.get(role === "user" ? "you" : "assistant");

function messageRow({ message, schema, mayRetry }, view) {
  const { id, role, text, markdown, person, call, error, is_open, created_at } = message;
  const { texts } = view;
  const blocks = markdown?.map((node) => drawBlock(node, texts)) ?? (text && h("p.verbatim", text));
  const bubble = () =>
    h(
      ".bubble.markdown",
      { part: `bubble ${person ? "person" : "assistant"}-bubble`, dir: "auto", "data-message": id },
      blocks,
    );
  return h(
    `.message.${role}${person ? ".person" : ""}`,
    { part: "message", "aria-busy": is_open && "true" },
    h(person ? "p.author" : "p.unseen", person && icon("person"), h("bdi", authorOf(message, texts))),
    role === "user" ? userBubble(text, schema, texts) : call ? shownResult(call, texts) : bubble(),
    filesOf(message, view),
    error && failure(message, mayRetry, view),
    h("time.unseen", { datetime: created_at }, texts.time(created_at)),
  );
}

function unsentRow({ entry, schema }, view) {
  const { body, files, problem, isRefused } = entry;
  const { texts, outbox } = view;
  const edit = () => {
    outbox.discard(entry);
    if (!body.answers) view.composer.restore(body.text, files);
  };
  const actions = h(
    ".actions",
    button(texts.get(body.answers ? "cancel" : "edit"), edit, { kind: "link" }),
    !body.answers && button(texts.get("retry"), () => outbox.retry(entry), { kind: "link" }),
  );
  const file = ({ name, bytes }) => h(".file", icon("file"), fileLabel(name, texts.size(bytes)));
  return h(
    `.message.user.unsent${problem ? ".is-late" : ""}`,
    { part: "message" },
    userBubble(body.text, schema, texts),
    files.length > 0 && h(".files", files.map(file)),
    isRefused && [
      h(
        "p.state.error",
        { role: "alert", dir: "auto" },
        `${texts.get("notSent")} ${texts.ofProblem(problem)}`,
      ),
      actions,
    ],
    !isRefused &&
      problem &&
      h(
        "p.state",
        { role: "status", dir: "auto" },
        texts.get(problem.status === 429 ? "tooFast" : "sending"),
      ),
  );
}

const dividerRow = ({ text }) => h("p.divider", { part: "divider" }, h("span", { dir: "auto" }, text));

export const MESSAGE_ROWS = { message: messageRow, unsent: unsentRow, divider: dividerRow };

/** A pause this long between two messages is marked with the time. */
const PAUSE_MILLISECONDS = 30 * 60_000;

/** Lists the rows of the transcript, and then those of the outbox. A row is drawn again when its `version` changes. */
export function messageRows({ conversation, outbox, texts }) {
  const [rows, messages, unsent] = [[], [...conversation.messages.values()], outbox.pending()];
  const divide = (key, text) => rows.push({ kind: "divider", key, version: text, text });
  let [agent, schema, before] = [];
  const handOff = (key, next) => {
    if (agent && next && next !== agent)
      divide(key, texts.get("handedOff", { agent: texts.label("agent", next) }));
    agent = next ?? agent;
  };
  for (const message of messages) {
    const time = Date.parse(message.created_at);
    if (!before || time - before > PAUSE_MILLISECONDS)
      divide(`time ${message.id}`, texts.time(message.created_at));
    if (message.role === "assistant") handOff(`agent ${message.id}`, message.agent);
    const mayRetry = Boolean(message.error) && message === messages.at(-1) && !conversation.turns.size;
    rows.push({
      kind: "message",
      key: message.id,
      version: `${message.version} ${mayRetry}`,
      message,
      schema,
      mayRetry,
    });
    [schema, before] = [message.question?.schema, time];
  }
  handOff("agent", conversation.agent);
  if (conversation.wasStopped && !conversation.turns.size && !conversation.isPaused)
    divide("stopped", texts.get("stopped"));
  // The first message's time is shown before it is stored, so that the message does not move afterwards.
  if (!messages.length && unsent.length) divide("time", texts.time(Date.now()));
  for (const entry of unsent) {
    rows.push({
      kind: "unsent",
      key: entry.key,
      version: `${entry.isRefused} ${entry.problem?.code}`,
      entry,
      schema,
    });
  }
  return rows;
}
