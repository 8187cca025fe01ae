import { apiError, TurnFailed, Unavailable } from "./errors.js";
import { serverSentEvents } from "./events.js";
import { backOff, Http, isTransient, retrying, segment } from "./http.js";
import { settingsFrom } from "./settings.js";

/** @import {Approval, ApprovalStatus, Call, CallStatus, Conversation, ConversationEvent, FileInfo, FolderIndex, FolderSkills, Memory, Principal, SearchResult, TranscriptMessage, TurnEvent, TurnInfo, TurnStatus} from "./api.js" */
/** @import {RequestOptions} from "./http.js" */
/** @import {ConnectionOptions} from "./settings.js" */

/** @typedef {{signal?: AbortSignal}} Abortable */
/** @typedef {Abortable & {channel?: string}} InConversation `channel` names the conversation's channel, if it has one. */
/** @typedef {{user?: string, tenant?: string}} OfPrincipal */
/** @typedef {{since?: Date | string, until?: Date | string}} InPeriod `until` is the first time that is too late. */
/** @typedef {Abortable & {tenant?: string, file?: string}} InMemory `tenant` is the user's, if they have one. */
/** @typedef {{name: string, mediaType: string, data: Uint8Array} | {upload: string}} Attachment A file, or the id of an upload. */

/**
 * @typedef {object} MessageOptions
 * @property {string} [agent] The agent that answers this message and later ones.
 * @property {Principal} [principal] Who is speaking.
 * @property {"queue" | "interrupt" | "steer" | "context" | "external"} [policy]
 * @property {string} [answers] The id of the question that this message answers.
 * @property {Attachment[]} [attachments]
 * @property {object} [responseSchema] A JSON Schema for the reply.
 * @property {string} [idempotencyKey] The same key gives the same turn. The default is new for each call.
 */

/** With the pauses between them, these cover a restart of the gateway. */
const RETRIES = 10;
/** A large file takes longer than other requests on a slow line. */
const FILE_TIMEOUT_MS = 300_000;
/** This file of a user's memory is the one that agents get in their prompts. */
const NOTES = "notes.md";

/** The client of one project's API. */
export class Client {
  #http;
  #retries;

  /** @param {ConnectionOptions & {retries?: number}} [options] `retries` bounds how often a failed request is repeated. */
  constructor(options = {}) {
    this.#http = new Http(settingsFrom(options));
    this.#retries = options.retries ?? RETRIES;
  }

  /**
   * Stores a message, and returns its turn without waiting for the reply.
   * @param {string} conversation
   * @param {string} text
   * @param {MessageOptions & InConversation} [options]
   * @returns {Promise<TurnInfo>}
   */
  async send(conversation, text, options = {}) {
    const { agent, principal, policy, answers, responseSchema, idempotencyKey = randomKey() } = options;
    const attachments = options.attachments?.map(attached);
    const body = { text, agent, principal, policy, answers, attachments, response_schema: responseSchema };
    return this.request("POST", at(conversation, "messages"), {
      ...scoped(options),
      body,
      headers: { "Idempotency-Key": idempotencyKey },
    });
  }

  /**
   * Stores a file that is too large to send with a message. Attach it as `{upload: id}`.
   * @param {string} conversation
   * @param {{name: string, mediaType: string, data: Uint8Array | Blob}} file
   * @param {InConversation} [options]
   * @returns {Promise<FileInfo & {id: string}>}
   */
  async upload(conversation, { name, mediaType, data }, options = {}) {
    return this.request("POST", at(conversation, "uploads"), {
      ...scoped(options, { name }),
      body: data,
      headers: { "Content-Type": mediaType },
      repeatable: true,
      timeoutMs: FILE_TIMEOUT_MS,
    });
  }

  /**
   * Sends a message, and returns its turn once that has succeeded or asks a question. Otherwise it throws `TurnFailed`.
   * @param {string} conversation
   * @param {string} text
   * @param {MessageOptions & InConversation} [options]
   */
  async ask(conversation, text, options = {}) {
    const { id } = await this.send(conversation, text, options);
    const turn = await this.wait(conversation, id, options);
    if (turn.status !== "succeeded" && turn.status !== "waiting") throw new TurnFailed(turn);
    return turn;
  }

  /**
   * Returns a turn once it has ended in whichever way, or has a question in its `waiting_for`.
   * @param {string} conversation
   * @param {string} turn
   * @param {InConversation} [options]
   */
  async wait(conversation, turn, options = {}) {
    for await (const event of this.stream(conversation, turn, options)) {
      if (event.type === "done") return event.turn;
      // The stream begins with the turn's past, so its question may have been answered since.
      if (event.type === "question" || (event.type === "tool" && event.call.question)) {
        const now = await this.turn(conversation, turn, options);
        if (now.waiting_for?.some(({ kind }) => kind === "question")) return now;
      }
    }
    throw new Unavailable("the stream ended before its turn");
  }

  /**
   * Yields a turn's events from its start until it is done. If the connection breaks, it resumes where it was.
   * @param {string} conversation
   * @param {string} turn
   * @param {InConversation} [options]
   * @returns {AsyncGenerator<TurnEvent, TurnInfo>}
   */
  async *stream(conversation, turn, options = {}) {
    let text = "";
    for await (const { type, data } of this.#resumed(at(conversation, "turns", turn, "stream"), scoped(options))) {
      if (type === "text") {
        text += data.delta;
        yield { type, text, delta: data.delta };
      } else if (type === "reset") {
        text = data.text;
        yield { type, text };
      } else if (type === "tool") {
        yield { type, text, call: data };
      } else if (type === "question") {
        yield { type, text, question: data };
      } else if (type === "done") {
        yield { type, text, turn: data };
        return data;
      }
    }
    throw new Unavailable("the stream ended before its turn");
  }

  /**
   * Yields a stream's events, and connects again whenever it ends.
   * @param {string} path
   * @param {RequestOptions} options
   */
  async *#resumed(path, options) {
    /** @type {Record<string, string>} */
    const headers = {};
    for (let failures = 0; ; failures++) {
      try {
        for await (const { event, id, data } of serverSentEvents(this.#http, path, { ...options, headers })) {
          const value = event ? JSON.parse(data) : undefined;
          if (event === "error") throw apiError(value);
          failures = 0;
          if (id) headers["Last-Event-ID"] = id;
          if (event) yield { type: event, data: value };
        }
        throw new Unavailable("the stream ended early");
      } catch (error) {
        if (failures >= this.#retries || !isTransient(error)) throw error;
        await backOff(failures, error, options.signal);
      }
    }
  }

  /**
   * Yields the transcript, oldest first.
   * @param {string} conversation
   * @param {InConversation & {markdown?: boolean}} [options]
   * @returns {AsyncGenerator<TranscriptMessage, void>}
   */
  messages(conversation, options = {}) {
    return this.items(at(conversation, "messages"), scoped(options, { markdown: options.markdown }));
  }

  /**
   * Returns the transcript's newest items, with the `position` for `follow` and the `next` cursor for earlier ones.
   * @param {string} conversation
   * @param {InConversation & {limit?: number, cursor?: string, markdown?: boolean}} [options]
   * @returns {Promise<{items: TranscriptMessage[], next: string | null, position: string}>}
   */
  async latestMessages(conversation, options = {}) {
    const { limit, cursor, markdown } = options;
    const query = { latest: true, limit, cursor, markdown };
    return this.request("GET", at(conversation, "messages"), scoped(options, query));
  }

  /**
   * Yields each change of a conversation after a position, until you stop. If the connection breaks, it resumes.
   * @param {string} conversation
   * @param {InConversation & {after?: string, markdown?: boolean}} [options]
   */
  follow(conversation, options = {}) {
    const { after, markdown } = options;
    const events = this.#resumed(at(conversation, "messages", "stream"), scoped(options, { after, markdown }));
    return /** @type {AsyncGenerator<ConversationEvent, void>} */ (events);
  }

  /**
   * Returns one of a message's `files`.
   * @param {string} conversation
   * @param {string} message
   * @param {number} index
   * @param {InConversation} [options]
   * @returns {Promise<Uint8Array>}
   */
  async messageFile(conversation, message, index, options = {}) {
    const path = at(conversation, "messages", message, "files", String(index));
    const read = () => this.#http.bytes("GET", path, { ...scoped(options), timeoutMs: FILE_TIMEOUT_MS });
    return retrying(read, this.#retries, options.signal);
  }

  /**
   * Answers in the agent's place, as the person `name`. Call `pause` first to keep the agent from answering.
   * @param {string} conversation
   * @param {string} text
   * @param {InConversation & {name?: string, attachments?: Attachment[], idempotencyKey?: string}} [options]
   * @returns {Promise<{id: string, text: string, created_at: string}>}
   */
  async reply(conversation, text, options = {}) {
    const { name, attachments, idempotencyKey = randomKey() } = options;
    return this.request("POST", at(conversation, "replies"), {
      ...scoped(options),
      body: { text, name, attachments: attachments?.map(attached) },
      headers: { "Idempotency-Key": idempotencyKey },
    });
  }

  /**
   * Keeps the agent from going on. Messages are still stored.
   * @param {string} conversation
   * @param {InConversation} [options]
   * @returns {Promise<Conversation>}
   */
  async pause(conversation, options = {}) {
    return this.request("POST", at(conversation, "pause"), { ...scoped(options), repeatable: true });
  }

  /**
   * @param {string} conversation
   * @param {InConversation} [options]
   * @returns {Promise<Conversation>}
   */
  async resume(conversation, options = {}) {
    return this.request("POST", at(conversation, "resume"), { ...scoped(options), repeatable: true });
  }

  /**
   * Has another agent answer from the next turn on.
   * @param {string} conversation
   * @param {string} agent
   * @param {InConversation} [options]
   * @returns {Promise<Conversation>}
   */
  async handOff(conversation, agent, options = {}) {
    return this.request("POST", at(conversation, "handoffs"), { ...scoped(options), body: { agent }, repeatable: true });
  }

  /**
   * @param {string} conversation
   * @param {string} turn
   * @param {InConversation} [options]
   * @returns {Promise<TurnInfo>}
   */
  async turn(conversation, turn, options = {}) {
    return this.request("GET", at(conversation, "turns", turn), scoped(options));
  }

  /**
   * Yields a conversation's turns, newest first.
   * @param {string} conversation
   * @param {InConversation & {status?: TurnStatus}} [options]
   * @returns {AsyncGenerator<TurnInfo, void>}
   */
  turns(conversation, options = {}) {
    return this.items(at(conversation, "turns"), scoped(options, { status: options.status }));
  }

  /**
   * Stops a turn, and keeps its text so far.
   * @param {string} conversation
   * @param {string} turn
   * @param {InConversation} [options]
   * @returns {Promise<TurnInfo>}
   */
  async cancel(conversation, turn, options = {}) {
    return this.request("POST", at(conversation, "turns", turn, "cancel"), { ...scoped(options), repeatable: true });
  }

  /**
   * Sends a signal, which ends one `waitFor` of that name in the conversation's agent.
   * @param {string} conversation
   * @param {string} name
   * @param {unknown} [data]
   * @param {InConversation & {idempotencyKey?: string}} [options]
   */
  async signal(conversation, name, data, options = {}) {
    const headers = { "Idempotency-Key": options.idempotencyKey ?? randomKey() };
    await this.request("POST", at(conversation, "signals"), { ...scoped(options), body: { name, data }, headers });
  }

  /**
   * @param {string} conversation
   * @param {InConversation} [options]
   * @returns {Promise<Conversation>}
   */
  async conversation(conversation, options = {}) {
    return this.request("GET", at(conversation), scoped(options));
  }

  /**
   * Yields the conversations, latest activity first.
   * @param {InConversation & OfPrincipal & InPeriod & {agent?: string, status?: TurnStatus, search?: string}} [options]
   * @returns {AsyncGenerator<Conversation, void>}
   */
  conversations({ signal, ...query } = {}) {
    return this.items("/conversations", { signal, query: { ...query, ...period(query) } });
  }

  /**
   * Creates or changes a conversation. What is left out stays, and an empty text removes `instructions` or `timezone`.
   * @param {string} conversation
   * @param {InConversation & {instructions?: string, timezone?: string, title?: string, principal?: Principal, shared?: boolean}} options
   * @returns {Promise<Conversation>}
   */
  async setConversation(conversation, { channel, signal, ...body }) {
    return this.request("PUT", at(conversation), { ...scoped({ channel, signal }), body });
  }

  /**
   * Yields the best passages of a `folder`, or else of the conversations, or with `memory` of a user's memory.
   * @param {string} query
   * @param {InConversation & OfPrincipal & InPeriod & {folder?: string, memory?: boolean, limit?: number}} [options]
   * @returns {AsyncGenerator<SearchResult, void>}
   */
  search(query, { signal, ...filters } = {}) {
    return this.items("/search", { signal, query: { query, ...filters, ...period(filters) } });
  }

  /**
   * Says how much of a folder can be searched, and which of its files cannot be read.
   * @param {string} folder
   * @param {Abortable} [options]
   * @returns {Promise<FolderIndex>}
   */
  async folderIndex(folder, { signal } = {}) {
    return this.request("GET", `/folders/${segment(folder)}/index`, { signal });
  }

  /**
   * Returns a folder's skills, and the problems of those that cannot be used.
   * @param {string} folder
   * @param {Abortable} [options]
   * @returns {Promise<FolderSkills>}
   */
  async skills(folder, { signal } = {}) {
    return this.request("GET", `/folders/${segment(folder)}/skills`, { signal });
  }

  /**
   * Returns a user's memory. Each line names the turns that wrote it.
   * @param {string} user
   * @param {Omit<InMemory, "file">} [options]
   * @returns {Promise<Memory>}
   */
  async memory(user, { tenant, signal } = {}) {
    return this.request("GET", memoryAt(user), { query: { tenant }, signal });
  }

  /**
   * Replaces one file of a user's memory.
   * @param {string} user
   * @param {string} text
   * @param {InMemory} [options]
   */
  async writeMemory(user, text, { tenant, file = NOTES, signal } = {}) {
    await this.request("PUT", memoryAt(user, file), { query: { tenant }, body: { text }, signal });
  }

  /**
   * Replaces a text in one file of a user's memory. An empty replacement deletes it.
   * @param {string} user
   * @param {string} old
   * @param {string} replacement
   * @param {InMemory} [options]
   */
  async editMemory(user, old, replacement, { tenant, file = NOTES, signal } = {}) {
    await this.request("PATCH", memoryAt(user, file), { query: { tenant }, body: { old, new: replacement }, signal });
  }

  /**
   * Deletes all of a user's memory, or one file.
   * @param {string} user
   * @param {InMemory} [options]
   */
  async deleteMemory(user, { tenant, file, signal } = {}) {
    await this.request("DELETE", memoryAt(user, file), { query: { tenant }, signal });
  }

  /**
   * @param {Abortable & OfPrincipal & {status?: ApprovalStatus, conversation?: string}} [options] The default status is `pending`.
   * @returns {AsyncGenerator<Approval, void>}
   */
  approvals({ signal, status = "pending", ...query } = {}) {
    return this.items("/approvals", { signal, query: { status, ...query } });
  }

  /**
   * Lets a call go on, with `arguments` in place of its own if you give any.
   * @param {string} approval
   * @param {Abortable & {arguments?: object, comment?: string, by?: string}} [options]
   */
  approve(approval, options = {}) {
    return this.#decide(approval, "approve", options);
  }

  /**
   * @param {string} approval
   * @param {Abortable & {comment?: string, by?: string}} [options]
   */
  reject(approval, options = {}) {
    return this.#decide(approval, "reject", options);
  }

  /**
   * @param {string} approval
   * @param {string} verdict
   * @param {Abortable & {arguments?: object, comment?: string, by?: string}} options
   * @returns {Promise<Approval>}
   */
  async #decide(approval, verdict, { arguments: edited, comment, by, signal }) {
    return this.request("POST", `/approvals/${segment(approval)}`, {
      body: { verdict, arguments: edited, comment, by },
      signal,
      repeatable: true,
    });
  }

  /**
   * Yields a conversation's calls, oldest first.
   * @param {string} conversation
   * @param {InConversation & {turn?: string, status?: CallStatus}} [options]
   * @returns {AsyncGenerator<Call, void>}
   */
  calls(conversation, options = {}) {
    return this.items(at(conversation, "calls"), scoped(options, { turn: options.turn, status: options.status }));
  }

  /**
   * Yields the project's uncertain calls, newest first.
   * @param {Abortable & OfPrincipal} [options]
   * @returns {AsyncGenerator<Call & {conversation: string, channel?: string | null}, void>}
   */
  uncertainCalls({ signal, ...query } = {}) {
    return this.items("/calls", { signal, query: { status: "uncertain", ...query } });
  }

  /**
   * Says what became of an uncertain call.
   * @param {string} conversation
   * @param {string} call
   * @param {InConversation & {happened: boolean, result?: string, by?: string}} options
   * @returns {Promise<Call>}
   */
  async resolve(conversation, call, options) {
    const { happened, result, by } = options;
    return this.request("POST", at(conversation, "calls", call, "resolve"), {
      ...scoped(options),
      body: { happened, result, by },
    });
  }

  /**
   * Issues a token. A `chat` token lets a browser talk to one agent in one conversation, or, if it has only a
   * principal, in all of that user's own.
   * @param {string} scope
   * @param {{name?: string, conversation?: string, agent?: string, tenant?: string, principal?: Principal, expiresInSeconds?: number}} [options]
   * @returns {Promise<{id: string, token: string, expires_at?: string | null}>}
   */
  issueToken(scope, { expiresInSeconds, ...fields } = {}) {
    return this.request("POST", "/tokens", { body: { scope, expires_in_seconds: expiresInSeconds, ...fields } });
  }

  /** @param {string} id */
  revokeToken(id) {
    return this.delete("tokens", id);
  }

  /**
   * Declares a definition, as in `put("agents", "support", {instructions})`.
   * @param {string} kind
   * @param {string} name
   * @param {object} definition Its fields are spelled as in the API.
   * @returns {Promise<Record<string, unknown>>}
   */
  async put(kind, name, definition) {
    return this.request("PUT", `/${segment(kind)}/${segment(name)}`, { body: definition });
  }

  /**
   * @param {string} kind
   * @param {string} name
   * @returns {Promise<Record<string, unknown>>}
   */
  async get(kind, name) {
    return this.request("GET", `/${segment(kind)}/${segment(name)}`);
  }

  /**
   * @param {string} kind
   * @param {string} name
   */
  async delete(kind, name) {
    await this.request("DELETE", `/${segment(kind)}/${segment(name)}`);
  }

  /**
   * Makes any request of the API. After a failure that may pass, it repeats a `GET`, a `PUT`, and a request that has an
   * `Idempotency-Key` or is marked `repeatable`.
   * @template [T=unknown]
   * @param {"GET" | "PUT" | "POST" | "PATCH" | "DELETE"} method
   * @param {string} path The path under the project, such as `/agents/support`.
   * @param {RequestOptions & {repeatable?: boolean, timeoutMs?: number}} [options]
   * @returns {Promise<T>}
   */
  async request(method, path, options = {}) {
    const isSafe =
      options.repeatable ?? (["GET", "PUT"].includes(method) || new Headers(options.headers).has("Idempotency-Key"));
    return retrying(() => this.#http.json(method, path, options), isSafe ? this.#retries : 0, options.signal);
  }

  /**
   * Yields the items of any list of the API, page after page.
   * @template [T=unknown]
   * @param {string} path
   * @param {Pick<RequestOptions, "query" | "signal">} [options]
   * @returns {AsyncGenerator<T, void>}
   */
  async *items(path, { query, signal } = {}) {
    let cursor;
    do {
      /** @type {{items: T[], next: string | null}} */
      const page = await this.request("GET", path, { query: { ...query, cursor }, signal });
      yield* page.items;
      cursor = page.next;
    } while (cursor);
  }
}

/** @param {string[]} segments */
function at(...segments) {
  return `/conversations/${segments.map(segment).join("/")}`;
}

/**
 * @param {string} user
 * @param {string} [file]
 */
function memoryAt(user, file) {
  return `/users/${segment(user)}/memory${file === undefined ? "" : `/files/${segment(file)}`}`;
}

/** @param {Attachment} file */
function attached(file) {
  return "upload" in file ? file : { name: file.name, media_type: file.mediaType, data: base64(file.data) };
}

/** @param {InPeriod} options */
function period(options) {
  const [since, until] = [options.since, options.until].map((time) => (time instanceof Date ? time.toISOString() : time));
  return { since, until };
}

/**
 * @param {InConversation} options
 * @param {RequestOptions["query"]} [query]
 */
function scoped({ channel, signal }, query) {
  return { query: { ...query, channel }, signal };
}

/** Pages that are not served over HTTPS have no `crypto.randomUUID`. */
function randomKey() {
  return base64(crypto.getRandomValues(new Uint8Array(18)));
}

/** @param {Uint8Array} bytes */
function base64(bytes) {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}
