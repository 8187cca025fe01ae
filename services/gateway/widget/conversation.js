// One conversation's state: read from its end, followed through any outage, and paged backwards.

import { backOff, isTransient } from "./client.js";

const PAGE_MESSAGES = 50;
const OPEN_STATUSES = ["queued", "running", "waiting"];

/**
 * Dispatches `change` when its state does, `delta` when only an open message has grown, and `message` when a message
 * has arrived or changed since the conversation was read.
 */
export class Conversation extends EventTarget {
  /** The messages by their ids, oldest first. */
  messages = new Map();
  /** The turns that are open, oldest first. */
  turns = new Map();
  /** The calls that are open. */
  calls = new Map();
  isPaused = false;
  agent = null;
  isLoaded = false;
  /** Whether the turn that ended last was stopped. */
  wasStopped = false;
  /** The cursor of the page before the oldest message here. */
  earlier = null;
  /** Why the conversation is not being followed. */
  problem = null;
  #position = null;
  #versions = 0;
  #isFollowing = false;
  #connection = new AbortController();

  constructor(client, id, signal) {
    super();
    Object.assign(this, { client, id, signal, path: `conversations/${encodeURIComponent(id)}` });
    // A browser has only six connections to a gateway, so a hidden tab gives its own back.
    document.addEventListener("visibilitychange", () => this.follow(), { signal });
    addEventListener("online", () => this.follow(), { signal });
  }

  /** Returns what the open turns and calls wait for, of one kind, each once. */
  waits(kind) {
    const ofCall = ({ question, account, approval }) => [
      question && { kind: "question", ...question },
      account && { kind: "account", ...account },
      approval?.id && approval.status === "pending" && { kind: "approval", id: approval.id },
    ];
    const all = [
      ...[...this.calls.values()].flatMap(ofCall),
      ...[...this.turns.values()].flatMap((turn) => turn.waiting_for ?? []),
    ];
    return [...new Map(all.filter((wait) => wait?.kind === kind).map((wait) => [wait.id, wait])).values()];
  }

  post(path, body, headers) {
    return this.client.post(`${this.path}/${path}`, body, headers);
  }

  /** Cancels every open turn, the newest first, so that a queued one does not begin when the running one ends. */
  async stop() {
    for (const id of [...this.turns.keys()].reverse()) await this.post(`turns/${id}/cancel`);
  }

  /** Follows again at once if a request has succeeded meanwhile, or has created the conversation. */
  wake() {
    if (!this.#isFollowing || this.problem) this.follow();
  }

  async follow() {
    this.#connection.abort();
    this.#connection = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#connection.signal]);
    this.#isFollowing = true;
    for (let failures = 0; !signal.aborted; failures += 1) {
      try {
        if (this.#position === null) await this.#readEnd(signal);
        if (document.hidden) return;
        await this.#listen(signal, () => (failures = 0));
      } catch (problem) {
        if (signal.aborted) return;
        if (!this.#mayGoOn(problem)) {
          this.#isFollowing = false;
          return this.#changed();
        }
        this.#changed();
      }
      await backOff(failures, this.problem, signal);
    }
  }

  /** Records a failure, and returns whether to connect again. */
  #mayGoOn(problem) {
    const wasStreaming = this.#position !== null;
    if (isTransient(problem)) {
      this.problem = problem;
      return true;
    }
    // A token that expires ends its stream, and the client renews it with the next request.
    if (problem.status === 401) {
      this.problem = problem.endsStream ? null : problem;
      return Boolean(problem.endsStream);
    }
    // After a removal or a restore, the position means nothing, so the conversation is read again.
    this.#position = null;
    if (wasStreaming) return true;
    const isNew = problem.code === "conversation_not_found";
    this.problem = isNew ? null : problem;
    if (isNew) this.#reset({ items: [], next: null, position: null });
    return false;
  }

  async #readEnd(signal) {
    const page = await this.#page();
    signal.throwIfAborted();
    this.#reset(page);
    this.problem = null;
    this.#changed();
  }

  #reset({ items, next, position }) {
    for (const map of [this.messages, this.turns, this.calls]) map.clear();
    for (const message of items) this.messages.set(message.id, this.#versioned(message));
    [this.earlier, this.#position, this.isLoaded, this.isPaused] = [next, position, true, false];
  }

  #page(cursor) {
    return this.client.get(`${this.path}/messages`, {
      latest: true,
      markdown: true,
      limit: PAGE_MESSAGES,
      cursor,
    });
  }

  async readEarlier() {
    const cursor = this.earlier;
    const { items, next } = await this.#page(cursor);
    if (cursor !== this.earlier) return;
    this.messages = new Map([
      ...items.map((message) => [message.id, this.#versioned(message)]),
      ...this.messages,
    ]);
    this.earlier = next;
    this.#changed();
  }

  async #listen(signal, onProgress) {
    const events = this.client.events(
      `${this.path}/messages/stream`,
      { after: this.#position, markdown: true },
      signal,
    );
    // A stream begins with all that is open. That takes effect at once when it is complete, so nothing flickers.
    let opening = null;
    for await (const { name, id, data } of events) {
      const { turns, calls } = opening ?? this;
      if (name === "open") opening = { turns: new Map(), calls: new Map() };
      if (name === "message") this.#receive(data);
      if (name === "delta") this.#grow(data);
      if (name === "turn") this.#track(turns, data);
      if (name === "turn") this.wasStopped = data.status === "cancelled";
      if (name === "call") this.#track(calls, data);
      if (name === "conversation") {
        Object.assign(this, { turns, calls, isPaused: data.paused, agent: data.agent, problem: null });
        opening = null;
        onProgress();
      }
      if (id) this.#position = id;
      if (name !== "delta") this.#changed();
    }
  }

  #track(open, entry) {
    // A job whose turn was cancelled may run on at its receiver, but nobody waits for it.
    if (OPEN_STATUSES.includes(entry.status) && !entry.abandoned) open.set(entry.id, entry);
    else open.delete(entry.id);
  }

  #receive(message) {
    const { id, text, files, call, error } = message;
    // The gateway withdraws the text of a failed attempt by sending its message with nothing in it.
    if (!text && !files?.length && !call && !error) return this.messages.delete(id);
    const [isNew, [oldest]] = [!this.messages.has(id), this.messages.keys()];
    // A change to a message on a page that has not been read will come with that page.
    if (isNew && this.earlier && Number(id) < Number(oldest)) return;
    this.messages.set(id, this.#versioned(message));
    if (isNew) this.messages = new Map([...this.messages].sort(([a], [b]) => a - b));
    this.dispatchEvent(new CustomEvent("message", { detail: message }));
  }

  #grow({ id, text, kept, markdown }) {
    const message = this.messages.get(id);
    if (!message) return;
    message.text += text;
    message.markdown = [...(message.markdown ?? []).slice(0, kept), ...markdown];
    this.dispatchEvent(new CustomEvent("delta", { detail: { message, kept } }));
  }

  #versioned(message) {
    return { ...message, version: ++this.#versions };
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
