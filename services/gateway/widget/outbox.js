// The messages that the user has sent and the transcript does not show yet.

import { randomId } from "../console/shared/dom.js";
import { untilAnswered } from "./client.js";

/**
 * Sends messages one at a time, in order. Each keeps its idempotency key through failures and reloads, so it is stored
 * once however often it is sent. Dispatches `change`.
 */
export class Outbox extends EventTarget {
  #entries;
  #conversation;
  #storage;
  #isSending = false;

  constructor(conversation, storage) {
    super();
    [this.#conversation, this.#storage, this.#entries] = [conversation, storage, storage.get() ?? []];
    conversation.addEventListener("change", () => this.#dropShown());
    this.#flush();
  }

  /** Returns the entries to show. A message may reach the transcript although the answer to its request was lost. */
  pending() {
    const own = [...this.#conversation.messages.values()].filter(({ role }) => role === "user");
    const taken = new Set();
    return this.#entries.filter(({ body, after, isRefused }) => {
      const later = own.slice(own.findIndex(({ id }) => id === after) + 1);
      const twin = !isRefused && later.find((message) => message.text === body.text && !taken.has(message));
      if (twin) taken.add(twin);
      return !twin;
    });
  }

  /** `files` are finished uploads, and `answers` is the id of a question. */
  send({ text, files = [], answers }) {
    const attachments = files.length ? files.map(({ id }) => ({ upload: id })) : undefined;
    const after = [...this.#conversation.messages.values()].findLast(({ role }) => role === "user")?.id;
    // This message takes the place of an answer that was refused.
    this.#entries = this.#entries.filter(({ body, isRefused }) => !(isRefused && body.answers));
    // A message that steers is an ordinary one if no turn is running, so the page need not know whether one is.
    this.#entries.push({
      key: randomId(12),
      body: { text, attachments, answers, policy: "steer" },
      files,
      after,
    });
    this.#flush();
  }

  isAnswering(question) {
    return this.#entries.some(({ body, isRefused }) => body.answers === question && !isRefused);
  }

  retry(entry) {
    Object.assign(entry, { isRefused: false, problem: undefined });
    this.#flush();
  }

  discard(entry) {
    this.#entries = this.#entries.filter((other) => other !== entry);
    this.#changed();
  }

  async #flush() {
    this.#changed();
    if (this.#isSending) return;
    this.#isSending = true;
    const next = () => this.#entries.find(({ turn, isRefused }) => !turn && !isRefused);
    for (let entry = next(); entry && !this.#conversation.signal.aborted; entry = next())
      await this.#deliver(entry);
    this.#isSending = false;
  }

  async #deliver(entry) {
    const conversation = this.#conversation;
    const post = () => conversation.post("messages", entry.body, { "idempotency-key": entry.key });
    const note = ({ status, code, message }) => {
      entry.problem = { status, code, message };
      this.#changed();
    };
    try {
      entry.turn = (await untilAnswered(post, conversation.signal, note)).id;
      entry.problem = undefined;
      conversation.wake();
      this.#dropShown();
      this.#changed();
    } catch (problem) {
      // What was abandoned stays in storage, and goes when this conversation is next opened.
      if (conversation.signal.aborted) return;
      entry.isRefused = true;
      note(problem);
    }
  }

  #dropShown() {
    if (!this.#entries.some(({ turn }) => turn)) return;
    const turns = [...this.#conversation.messages.values()]
      .filter(({ role }) => role === "user")
      .map(({ turn }) => turn);
    // Turns' ids rise, so a later one in the transcript means that this one is there too, or on an earlier page.
    const newest = Math.max(...turns.map(Number));
    this.#entries = this.#entries.filter(({ turn }) => !turn || Number(turn) > newest);
  }

  #changed() {
    if (this.#conversation.signal.aborted) return;
    const unsent = this.#entries.filter(({ turn }) => !turn);
    this.#storage.set(unsent.length && unsent);
    this.dispatchEvent(new Event("change"));
  }
}
