import { Resolved, StepFailed } from "../errors.js";
import { Deltas } from "./deltas.js";
import { checkOptions } from "./options.js";
import { faultOf, serialise } from "./outcome.js";
import { Run } from "./run.js";
import { scope } from "./scope.js";
import { refuseRounded } from "./tool.js";

/** @import {FileInfo, Usage} from "../api.js" */
/** @import {StepContext} from "./context.js" */
/** @import {Lease} from "./lease.js" */
/** @import {Begin, Ending, SavedHistory} from "./protocol.js" */
/** @import {Step} from "./run.js" */

/**
 * What a value is once it has been stored as JSON and read back. A `Date`, for example, is a string.
 * @template T
 * @typedef {T extends {toJSON(): infer J} ? J : T extends object ? {[K in keyof T]: Stored<T[K]>} : T} Stored
 */

/**
 * @typedef {object} StepOptions
 * @property {string} name
 * @property {string | number} [key] It tells apart steps of one name that may start in any order.
 * @property {boolean} [repeatable] The step is safe to run again if it was cut off.
 * @property {boolean} [approval] The step waits for a person.
 */

/**
 * A running model call.
 * @typedef {object} ModelStep
 * @property {(text: string) => void} write Shows readers more text.
 * @property {AbortSignal} signal
 * @property {string} [text] What the step adds to the reply. Unless you set it, it is all that was written.
 * @property {Usage} [usage]
 * @property {string} [model] The model, as `PROVIDER/NAME`.
 */

/**
 * A result of `turn.search`. It has a document's `path`, a file of the `memory`, or a `conversation`.
 * @typedef {object} Passage
 * @property {string} passage
 * @property {string} [path]
 * @property {string} [heading]
 * @property {number} [page]
 * @property {string} [memory]
 * @property {string} [conversation]
 * @property {string} [turn]
 * @property {"user" | "assistant"} [role]
 * @property {string} [time]
 */

/**
 * A message that the user sent to steer the running turn.
 * @typedef {object} Message
 * @property {string} turn
 * @property {string} text
 * @property {{name: string, mediaType: string, size: number, read: () => Promise<Uint8Array>}[]} files
 */

/** The reply and the history together must fit in one request. */
const REPLY_BYTES = 3 * 1024 * 1024;
const STEP_OPTIONS = { repeatable: "boolean", approval: "boolean" };

/** A reply that has both a text for people and JSON for programs. */
export class Reply {
  /**
   * @param {string} text
   * @param {unknown} [output]
   */
  constructor(text, output) {
    this.text = text;
    this.output = output;
  }
}

/**
 * One message to an agent, and the means to answer it durably.
 *
 * If the worker dies or the turn waits, the agent's function runs again from the top, and each step that has an outcome
 * returns it without running. So keep everything that has an effect, or may differ between runs, in a step.
 */
export class Turn {
  #lease;
  #run;
  /** @type {Map<string, number>} */
  #counts = new Map();
  /** @type {Set<string>} */
  #keys = new Set();
  /** @type {SavedHistory | undefined} */
  #saved;

  /**
   * @private
   * @param {Lease} lease
   * @param {Run} run
   */
  constructor(lease, run) {
    const { grant } = lease;
    this.#lease = lease;
    this.#run = run;
    this.id = String(grant.turn);
    this.agent = grant.name;
    this.conversation = grant.conversation;
    this.channel = grant.channel;
    this.principal = grant.principal;
    this.text = grant.text ?? "";
    this.instructions = grant.instructions;
    this.timezone = grant.timezone;
    /** The agent has memory, and the conversation is one person's. */
    this.hasMemory = grant.memory !== undefined;
    /** The lines of that person's memory that belong in a prompt, as they were when the turn began. */
    this.memory = grant.memory ?? [];
    /** A text for a user's message, which shows those lines to a model as data. */
    this.memoryNote = grant.memory_note;
    this.skills = grant.skills ?? [];
    /** A text for the system prompt, which lists the skills. */
    this.skillInstructions = grant.skill_instructions;
    /** The tools that Everturn offers to the agent's model, such as `search`, `ask_user` and its handoffs. */
    this.tools = grant.tools ?? [];
    this.responseSchema = grant.response_schema;
    /** The trace that your spans should continue. */
    this.traceparent = grant.traceparent;
    /** The conversation's earlier turns, oldest first. */
    this.history = grant.history ?? [];
    /** What another agent said and did in this turn, if it handed the turn to this one. */
    this.handoff = grant.handoff;
    this.files = attachments(grant.files, lease, "");
    /** It aborts when this process stops running the turn, for example because it is parked or cancelled. */
    this.signal = run.signal;
  }

  /**
   * `App` calls this. It runs an agent's function, and returns when the lease is over.
   * @param {Lease} lease
   * @param {(turn: Turn) => unknown} agent
   */
  static async answer(lease, agent) {
    const run = new Run(lease);
    const turn = new Turn(lease, run);
    if (lease.isDraining) run.end({ release: true });
    else scope.run({ turn }, () => turn.#ending(agent)).then((ending) => run.end(ending));
    await run.drive();
  }

  /**
   * @param {(turn: Turn) => unknown} agent
   * @returns {Promise<Ending>}
   */
  async #ending(agent) {
    let reply, error;
    try {
      reply = await agent(this);
    } catch (thrown) {
      if (!this.signal.aborted)
        console.error(`everturn: the agent ${this.agent} failed in ${this.conversation}:`, thrown);
      error = faultOf(thrown);
    }
    try {
      const history = this.#saved && JSON.parse(serialise(this.#saved, REPLY_BYTES));
      return error ? { error, history } : { ...replyBody(reply), history };
    } catch (thrown) {
      const message = `The reply or the history of ${this.agent} cannot be stored: ${faultOf(thrown).message}. Return a text or plain JSON.`;
      return { error: { code: "reply_not_stored", message } };
    }
  }

  /**
   * Calls a function with these arguments at most once, and records its outcome. It throws `StepFailed` if the function
   * threw or a person rejected it, and `Uncertain` if it was cut off.
   * @template {unknown[]} A
   * @template T
   * @param {string | StepOptions} step
   * @param {(...args: A) => T} fn
   * @param {A} args
   * @returns {Promise<Stored<Awaited<T>>>}
   */
  step(step, fn, ...args) {
    const options = typeof step === "string" ? { name: step } : step;
    const { name, key, repeatable, approval } = options;
    checkOptions(`The step ${name}`, options, { name: "string", key: "string or number", ...STEP_OPTIONS });
    if (typeof fn !== "function")
      throw new TypeError(`The step ${name} needs a function. Pass it uncalled, before its arguments.`);
    const isOneObject = args.length === 1 && Object.getPrototypeOf(args[0] ?? 0) === Object.prototype;
    const shown = isOneObject ? args[0] : args.length ? { args } : {};
    /** @param {StepContext} context */
    const run = ({ editedArguments: edited }) => {
      if (!edited) return fn(...args);
      refuseRounded(edited);
      const given = isOneObject ? [edited] : (edited.args ?? (args.length ? undefined : []));
      if (Array.isArray(given)) return fn(.../** @type {A} */ (given));
      throw new StepFailed("invalid_arguments", `The step ${name} did not run, because its approver gave no list of args.`);
    };
    return this.#begin(
      {
        key: this.key(key === undefined ? name : `${name}:${key}`),
        kind: "step",
        name,
        arguments: shown,
        repeatable,
        approval,
        editable: true,
      },
      { run },
    );
  }

  /**
   * Waits for a time, without holding a process.
   * @param {number} seconds
   * @returns {Promise<void>}
   */
  sleep(seconds) {
    return this.#begin({ key: this.key("sleep"), kind: "sleep", seconds: length(seconds) });
  }

  /**
   * Waits for the conversation's next signal of this name, and returns its data. After `timeoutSeconds`, it throws
   * `StepFailed` with the code `timeout`.
   * @template [T=unknown]
   * @param {string} name
   * @param {{timeoutSeconds?: number}} [options]
   * @returns {Promise<T>}
   */
  waitFor(name, { timeoutSeconds } = {}) {
    const seconds = timeoutSeconds === undefined ? undefined : length(timeoutSeconds);
    return this.#begin({ key: this.key(`signal:${name}`), kind: "signal", name, seconds });
  }

  /**
   * Has Everturn call one of the project's tools, which the agent must name in its `tools`.
   * @param {string} tool
   * @param {Record<string, unknown>} [args]
   */
  call(tool, args = {}) {
    return this.runCall(this.key(`call:${tool}`), tool, args);
  }

  /**
   * Searches the agent's knowledge, and with memory also the user's memory and past conversations. The best is first.
   * @param {string} query
   * @param {{only?: "documents" | "memory" | "conversations"}} [options]
   * @returns {Promise<Passage[]>}
   */
  search(query, options = {}) {
    checkOptions("A search", options, { only: "string" });
    return handled(this.call("search", { query, in: options.only }).then((text) => JSON.parse(text).results));
  }

  /**
   * Adds to the user's memory, for later turns. It throws `StepFailed` unless `hasMemory` is true.
   * @param {string} text
   */
  remember(text) {
    return this.call("remember", { text });
  }

  /**
   * Returns a skill's instructions, or another file in its directory.
   * @param {string} name
   * @param {string} [path]
   */
  readSkill(name, path) {
    return this.call("read_skill", { name, path });
  }

  /**
   * Hands a task to another agent, and returns its reply.
   * @param {string} agent
   * @param {string} task
   */
  ask(agent, task) {
    return asText(this.#begin({ key: this.key(`ask:${agent}`), kind: "agent", name: agent, arguments: { task } }));
  }

  /**
   * Asks the user, waits without holding a process, and returns the answer. It may be none of the `choices`.
   *
   * With a JSON Schema, it returns a value of that shape. It throws `StepFailed` with the code `answer_invalid` if the
   * answer has another, and with `question_expired` if none comes.
   * @template [T=string]
   * @param {string} question
   * @param {{choices?: string[], schema?: object}} [options]
   * @returns {Promise<T>}
   */
  askUser(question, options = {}) {
    checkOptions("A question", options, { choices: "object", schema: "object" });
    /** @param {string} text */
    const read = (text) => {
      try {
        return options.schema ? JSON.parse(text) : text;
      } catch (cause) {
        throw new StepFailed("answer_invalid", `the user's answer does not fit the schema: ${text}`, { cause });
      }
    };
    return handled(this.call("ask_user", { question, ...options }).then(read));
  }

  /** Returns the messages that have been sent to steer this turn, each once. This turn then answers them too. */
  takeMessages() {
    return handled(this.#takeMessages(this.key("call:take_messages")));
  }

  /**
   * @param {string} key
   * @returns {Promise<Message[]>}
   */
  async #takeMessages(key) {
    /** @type {{turn: string, text: string, files?: FileInfo[]}[]} */
    const taken = JSON.parse(await this.runCall(key, "take_messages", {}));
    return taken.map(({ turn, text, files }) => ({
      turn,
      text,
      files: attachments(files, this.#lease, `/messages/${turn}`),
    }));
  }

  /**
   * Hands the conversation to one of the agent's `handoffs`, who goes on with this turn once your function returns.
   * @param {string} agent
   * @param {string} [reason]
   * @returns {Promise<void>}
   */
  handOff(agent, reason) {
    const { handoffs = {} } = this.#lease.grant;
    const tool = Object.hasOwn(handoffs, agent) && handoffs[agent];
    if (!tool) throw new RangeError(`The agent ${this.agent} has no handoff to ${agent}. Name it in \`handoffs\`.`);
    return handled(this.call(tool, { reason }).then(() => {}));
  }

  /**
   * Adds to the reply now. A replay does not say it again.
   * @param {string} text
   * @returns {Promise<void>}
   */
  say(text) {
    return this.runModel(this.key("say"), (step) => step.write(text), "say");
  }

  /**
   * Adds to the reply each text that a generator yields, and returns them joined. If it is cut off, it runs again and
   * readers start over, so it must be safe to repeat.
   * @template {unknown[]} A
   * @param {string} name
   * @param {(...args: A) => AsyncIterable<string> | Iterable<string> | Promise<AsyncIterable<string>>} fn
   * @param {A} args
   * @returns {Promise<string>}
   */
  stream(name, fn, ...args) {
    /** @param {ModelStep} step */
    const writeAll = async (step) => {
      let whole = "";
      for await (const text of await fn(...args)) {
        step.signal.throwIfAborted();
        step.write(text);
        whole += text;
      }
      return whole;
    };
    return this.runModel(this.key(name), writeAll, name);
  }

  /**
   * Keeps what this turn adds to the history, in a form of your own, for the `history` of later turns.
   * @param {string} format
   * @param {unknown[]} items
   * @param {{replaces?: boolean}} [options] With `replaces`, the earlier turns are dropped.
   */
  saveHistory(format, items, { replaces = false } = {}) {
    this.#saved = { format, items, replaces };
  }

  /**
   * Returns the key of the next step of this name, which is the same in each replay.
   * @param {string} name
   */
  key(name) {
    const outer = scope.getStore()?.key;
    const path = (outer === undefined ? `${name}` : `${outer}/${name}`).toWellFormed();
    const count = (this.#counts.get(path) ?? 0) + 1;
    this.#counts.set(path, count);
    return `${path}#${count}`;
  }

  /**
   * Runs a model call that has no outcome yet, and returns its result as stored.
   * @template T
   * @param {string} key
   * @param {(step: ModelStep) => T} fn
   * @param {string} [name]
   * @param {{onMessage?: (message: Message) => unknown}} [options] Each steering message that waits is first given to
   *   `onMessage`, in every replay too.
   * @returns {Promise<Stored<Awaited<T>>>}
   */
  runModel(key, fn, name, options = {}) {
    checkOptions(`The step ${key}`, options, { onMessage: "function" });
    const deltas = new Deltas(this.#lease, key);
    let written = "";
    /** @type {ModelStep} */
    const step = {
      signal: this.signal,
      write(text) {
        if (typeof text !== "string")
          throw new TypeError(`Only text can be streamed, and this is of the type ${typeof text}.`);
        written += text;
        deltas.write(text);
      },
    };
    /** @type {Step["details"]} */
    const details = ({ error }) => {
      deltas.close();
      return { text: error ? undefined : (step.text ?? written), usage: step.usage, model: step.model };
    };
    const { onMessage } = options;
    /**
     * @param {number} count
     * @returns {Promise<Stored<Awaited<T>>>}
     */
    const begin = (count) => {
      const steeringKey = onMessage && `${key}/messages#${count}`;
      /** @type {Promise<Stored<Awaited<T>>>} */
      const begun = this.#begin({ key, kind: "model", name, steering_key: steeringKey }, { run: () => fn(step), details });
      if (!steeringKey) return begun;
      return begun.catch(async (error) => {
        if (!(error instanceof StepFailed && error.code === "steered")) throw error;
        for (const message of await this.#takeMessages(steeringKey)) await onMessage(message);
        this.#keys.delete(key);
        return begin(count + 1);
      });
    };
    return handled(begin(1));
  }

  /**
   * Runs a tool that a model chose and that has no outcome yet, and returns its result as stored.
   * @template T
   * @param {string} key The model step's key and the call's id.
   * @param {string} name
   * @param {Record<string, unknown>} args
   * @param {(context: StepContext) => T} fn
   * @param {{repeatable?: boolean, approval?: boolean, userMayApprove?: boolean, editable?: boolean}} [options] `editable`
   *   promises that `fn` uses its context's `editedArguments`. Without it, a call whose arguments have been changed fails.
   * @returns {Promise<Stored<Awaited<T>>>}
   */
  runTool(key, name, args, fn, options = {}) {
    checkOptions(`The step ${key}`, options, { ...STEP_OPTIONS, userMayApprove: "boolean", editable: "boolean" });
    const { repeatable, approval, userMayApprove, editable } = options;
    return this.#begin(
      { key, kind: "tool", name, arguments: args, repeatable, approval, user_may_approve: userMayApprove, editable },
      { run: fn },
    );
  }

  /**
   * Works like `call` under a key of your own, for a call that a model chose.
   * @param {string} key
   * @param {string} name
   * @param {Record<string, unknown>} args
   */
  runCall(key, name, args) {
    return asText(this.#begin({ key, kind: "call", name, arguments: args }));
  }

  /**
   * @template T
   * @param {Begin} begin
   * @param {Pick<Step, "run" | "details">} [work]
   * @returns {Promise<T>}
   */
  #begin(begin, work) {
    // The gateway would take a second begin for a repeat of the first, and tell it to run as well.
    if (this.#keys.has(begin.key)) throw new TypeError(`Two steps of this turn have the key ${begin.key}.`);
    this.#keys.add(begin.key);
    try {
      if (begin.arguments) begin.arguments = JSON.parse(serialise(begin.arguments, this.#lease.grant.result_bytes));
    } catch (cause) {
      const message = `The step ${begin.key} did not run, because its arguments cannot be stored: ${faultOf(cause).message}. Pass only JSON data, and keep anything else in a closure.`;
      return handled(Promise.reject(new StepFailed("arguments_not_stored", message, { cause })));
    }
    return handled(/** @type {Promise<T>} */ (this.#run.step(begin, work)));
  }
}

/**
 * Keeps a step that fails before the code awaits it from ending the process, and every other turn in it.
 * @template T
 * @param {Promise<T>} promise
 */
function handled(promise) {
  promise.catch(() => {});
  return promise;
}

/**
 * A person's resolution can stand for a result that is a text anyway.
 * @param {Promise<string>} step
 */
function asText(step) {
  return handled(step.catch((error) => (error instanceof Resolved ? error.text : Promise.reject(error))));
}

/**
 * @param {FileInfo[] | undefined} files
 * @param {Lease} lease
 * @param {string} path The message's path under the lease.
 */
function attachments(files, lease, path) {
  return (files ?? []).map(({ name, media_type, bytes }, index) => ({
    name,
    mediaType: media_type,
    size: bytes,
    read: () => lease.file(`${path}/files/${index}`),
  }));
}

/** @param {number} seconds */
function length(seconds) {
  if (!Number.isFinite(seconds)) throw new TypeError(`A wait needs a number of seconds, and got ${seconds}.`);
  return Math.max(seconds, 0);
}

/** @param {unknown} reply */
function replyBody(reply) {
  if (reply === undefined || reply === null || typeof reply === "string") return { text: reply ?? "" };
  if (!(reply instanceof Reply)) {
    const text = serialise(reply, REPLY_BYTES);
    return { text, output: JSON.parse(text) };
  }
  return {
    text: reply.text,
    output: reply.output === undefined ? undefined : JSON.parse(serialise(reply.output, REPLY_BYTES)),
  };
}
