import { apiError, TurnFailed, Unavailable } from "./errors.js";
import { serverSentEvents } from "./events.js";
import { backOff, Http, isTransient, retrying, segment } from "./http.js";
import { settingsFrom } from "./settings.js";

/** @import {Approval, ApprovalStatus, Call, CallStatus, Conversation, FolderIndex, FolderSkills, Memory, Principal, SearchResult, TurnEvent, TurnInfo, TurnStatus} from "./api.js" */
/** @import {RequestOptions} from "./http.js" */
/** @import {ConnectionOptions} from "./settings.js" */

/** @typedef {{signal?: AbortSignal}} Abortable */
/** @typedef {Abortable & {channel?: string}} InConversation `channel` names the conversation's channel, if it has one. */
/** @typedef {{user?: string, tenant?: string}} OfPrincipal */
/** @typedef {{since?: Date | string, until?: Date | string}} InPeriod `until` is the first time that is too late. */
/** @typedef {Abortable & {tenant?: string, file?: string}} InMemory `tenant` is the user's, if they have one. */

/**
 * @typedef {object} MessageOptions
 * @property {string} [agent] The agent that answers this message and later ones.
 * @property {Principal} [principal] Who is speaking.
 * @property {"queue" | "interrupt" | "steer" | "context" | "external"} [policy]
 * @property {{name: string, mediaType: string, data: Uint8Array}[]} [attachments]
 * @property {object} [responseSchema] A JSON Schema for the reply.
 * @property {string} [idempotencyKey] The same key gives the same turn. The default is new for each call.
 */

/** With the pauses between them, these cover a restart of the gateway. */
const RETRIES = 10;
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
    const { agent, principal, policy, responseSchema, idempotencyKey = randomKey() } = options;
    const attachments = options.attachments?.map(({ name, mediaType, data }) => ({
      name,
      media_type: mediaType,
      data: base64(data),
    }));
    const body = { text, agent, principal, policy, attachments, response_schema: responseSchema };
    return this.request("POST", at(conversation, "messages"), {
      ...scoped(options),
      body,
      headers: { "Idempotency-Key": idempotencyKey },
    });
  }

  /**
   * Sends a message, and returns its turn once that has succeeded. Otherwise it throws `TurnFailed`.
   * @param {string} conversation
   * @param {string} text
   * @param {MessageOptions & InConversation} [options]
   */
  async ask(conversation, text, options = {}) {
    const { id } = await this.send(conversation, text, options);
    const turn = await this.wait(conversation, id, options);
    if (turn.status !== "succeeded") throw new TurnFailed(turn);
    return turn;
  }

  /**
   * Returns a turn once it has ended, in whichever way.
   * @param {string} conversation
   * @param {string} turn
   * @param {InConversation} [options]
   */
  async wait(conversation, turn, options = {}) {
    const events = this.stream(conversation, turn, options);
    for (;;) {
      const { done, value } = await events.next();
      if (done) return value;
    }
  }

  /**
   * Yields a turn's events from its start until it is done. If the connection breaks, it resumes where it was.
   * @param {string} conversation
   * @param {string} turn
   * @param {InConversation} [options]
   * @returns {AsyncGenerator<TurnEvent, TurnInfo>}
   */
  async *stream(conversation, turn, options = {}) {
    const path = at(conversation, "turns", turn, "stream");
    /** @type {Record<string, string>} */
    const headers = {};
    let text = "";
    for (let failures = 0; ; failures++) {
      try {
        for await (const { event, id, data } of serverSentEvents(this.#http, path, { ...scoped(options), headers })) {
          const value = event ? JSON.parse(data) : undefined;
          if (event === "error") throw apiError(value);
          failures = 0;
          if (id) headers["Last-Event-ID"] = id;
          if (event === "text") {
            text += value.delta;
            yield { type: "text", text, delta: value.delta };
          } else if (event === "reset") {
            text = value.text;
            yield { type: "reset", text };
          } else if (event === "tool") {
            yield { type: "tool", text, call: value };
          } else if (event === "done") {
            yield { type: "done", text, turn: value };
            return value;
          }
        }
        throw new Unavailable("the stream ended before its turn");
      } catch (error) {
        if (failures >= this.#retries || !isTransient(error)) throw error;
        await backOff(failures, error, options.signal);
      }
    }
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
   * @param {string} approval
   * @param {Abortable & {comment?: string, by?: string}} [options]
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
   * @param {Abortable & {comment?: string, by?: string}} options
   * @returns {Promise<Approval>}
   */
  async #decide(approval, verdict, { comment, by, signal }) {
    return this.request("POST", `/approvals/${segment(approval)}`, {
      body: { verdict, comment, by },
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
   * Issues a token. A `chat` token lets a browser talk to one agent in one conversation.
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
