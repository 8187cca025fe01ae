import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { EverturnError } from "../errors.js";
import { Http, isTransient, retrying } from "../http.js";
import { settingsFrom } from "../settings.js";
import { buildOf } from "./build.js";
import { GUARD_OPTIONS } from "./guard.js";
import { checkOptions } from "./options.js";
import { PROTOCOL, SDK } from "./protocol.js";
import { Tool } from "./tool.js";
import { Turn } from "./turn.js";
import { work } from "./worker.js";

/** @import {ConnectionOptions, Settings} from "../settings.js" */
/** @import {StepContext} from "./context.js" */
/** @import {Guard, Judged, Verdict} from "./guard.js" */
/** @import {Lease} from "./lease.js" */
/** @import {ToolOptions} from "./tool.js" */

/** @typedef {(turn: Turn) => unknown} Agent */
/** @typedef {{declaration: {name: string}, answer: (lease: Lease) => Promise<void>}} Handler */

/**
 * @typedef {object} WorkerOptions
 * @property {string} [build] The version of your code. The default is `EVERTURN_BUILD`, or else a digest of your source.
 * @property {number} [slots] How many turns and calls may run at once. The default is 64.
 */

/**
 * @typedef {object} AgentOptions
 * @property {string[]} [tools] The project's tools that it may use with `turn.call`.
 * @property {string[]} [knowledge] The folders that it can search.
 * @property {string[]} [skills] The folders that hold its skills.
 * @property {boolean} [memory] It remembers each user from one conversation to the next.
 * @property {boolean} [consolidateMemory] That memory is shortened in the background.
 * @property {string[]} [handoffs] The agents that it may hand the conversation to.
 * @property {Guard[]} [guards] The tools that judge its messages, calls and replies.
 */

const AGENT_OPTIONS = {
  tools: "object",
  knowledge: "object",
  skills: "object",
  memory: "boolean",
  consolidateMemory: "boolean",
  handoffs: "object",
  guards: "object",
};
const SLOTS = 64;
const SIGNALS = ["SIGTERM", "SIGINT"];

/** Collects agents and tools, declares them, and works on their turns and calls. */
export class App {
  #options;
  /** @type {{turn: Map<string, Handler>, call: Map<string, Handler>}} */
  #handlers = { turn: new Map(), call: new Map() };
  /** @type {unknown[]} */
  #functions = [];

  /** @param {ConnectionOptions & WorkerOptions} [options] */
  constructor(options = {}) {
    const { slots = SLOTS } = options;
    if (!Number.isInteger(slots) || slots < 1)
      throw new RangeError("An app needs a whole number of slots, and at least one.");
    this.#options = { ...options, slots };
  }

  /**
   * Offers a function as a tool to the project's agents.
   * @template [T=Record<string, unknown>]
   * @param {string} name
   * @param {ToolOptions<T>} options
   * @param {(args: T, context: StepContext) => unknown} fn
   */
  tool(name, options, fn) {
    this.#add("call", fn, new Tool(name, options, fn));
  }

  /**
   * Offers a function as a tool that agents can name in their `guards`. If it throws, what it judges is blocked.
   * @param {string} name
   * @param {(judged: Judged, context: StepContext) => Verdict | Promise<Verdict>} fn
   * @param {{timeoutSeconds?: number}} [options]
   */
  guard(name, fn, options = {}) {
    checkOptions(`The guard ${name}`, options, { timeoutSeconds: "number" });
    this.tool(name, { ...options, parameters: { type: "object" }, repeatable: true }, fn);
  }

  /**
   * Makes a function an agent. What it returns is the reply.
   * @overload
   * @param {string} name
   * @param {Agent} fn
   * @returns {void}
   */
  /**
   * Makes a function an agent that has options, such as tools, memory or guards.
   * @overload
   * @param {string} name
   * @param {AgentOptions} options
   * @param {Agent} fn
   * @returns {void}
   */
  /**
   * @param {string} name
   * @param {Agent | AgentOptions} second
   * @param {Agent} [third]
   */
  agent(name, second, third) {
    const [options, fn] = typeof second === "function" ? [{}, second] : [second, /** @type {Agent} */ (third)];
    checkOptions(`The agent ${name}`, options, AGENT_OPTIONS);
    for (const guard of options.guards ?? []) checkOptions(`A guard of ${name}`, guard, GUARD_OPTIONS);
    const { consolidateMemory, ...rest } = options;
    const declaration = { name, ...rest, consolidate_memory: consolidateMemory };
    this.#add("turn", fn, { declaration, answer: (lease) => Turn.answer(lease, fn) });
  }

  /**
   * Works until SIGTERM or Ctrl-C, lets the running steps finish, and ends the process. A second signal ends it at once.
   * @returns {Promise<never>}
   */
  async run() {
    const stop = new AbortController();
    const drain = () => {
      for (const signal of SIGNALS) process.off(signal, drain);
      console.error("everturn: finishing the running steps; a second signal stops at once");
      stop.abort();
    };
    for (const signal of SIGNALS) process.on(signal, drain);
    try {
      await this.serve({ signal: stop.signal });
    } catch (error) {
      if (!(error instanceof EverturnError)) throw error;
      console.error(`everturn: ${error.message}`);
      process.exit(1);
    }
    process.exit(0);
  }

  /**
   * Works beside the rest of your program, and handles no signals of the process. Once `signal` aborts, the running
   * steps finish and this returns.
   * @param {{signal?: AbortSignal}} [options]
   */
  async serve({ signal = new AbortController().signal } = {}) {
    const [agents, tools] = [[...this.#handlers.turn.keys()], [...this.#handlers.call.keys()]];
    if (!agents.length && !tools.length)
      throw new EverturnError("The app has no agents and no tools. Add them before you run it.");
    const settings = settingsFrom(this.#options);
    const build = this.#options.build || process.env.EVERTURN_BUILD || buildOf(this.#functions);
    await this.#declare(settings, signal);
    if (signal.aborted) return;
    console.error(`everturn: serving ${[...agents, ...tools].join(", ")} for ${settings.url}, as build ${build}`);
    const worker = `${hostname().slice(0, 48)}-${randomBytes(6).toString("hex")}`;
    const identity = { protocol: PROTOCOL, sdk: SDK, worker, build, agents, tools };
    /** @param {Lease} lease */
    const answer = async (lease) => this.#handlers[lease.grant.kind].get(lease.grant.name)?.answer(lease);
    await work({ settings, identity, slots: this.#options.slots }, answer, signal);
  }

  /**
   * @param {Settings} settings
   * @param {AbortSignal} signal
   */
  async #declare(settings, signal) {
    const http = new Http(settings);
    const [agents, tools] = [this.#handlers.turn, this.#handlers.call].map((all) =>
      [...all.values()].map((one) => one.declaration),
    );
    const declare = () => http.json("POST", "/work/declare", { body: { protocol: PROTOCOL, agents, tools }, signal });
    try {
      await declare().catch((error) => {
        if (!isTransient(error)) throw error;
        console.error(`everturn: waiting for the gateway: ${error.message}`);
        return retrying(declare, Infinity, signal);
      });
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  /**
   * @param {"turn" | "call"} kind
   * @param {unknown} fn
   * @param {Handler} handler
   */
  #add(kind, fn, handler) {
    const [{ name }, noun] = [handler.declaration, kind === "turn" ? "agent" : "tool"];
    if (typeof fn !== "function") throw new TypeError(`The ${noun} ${name} needs a function as its last argument.`);
    if (this.#handlers[kind].has(name)) throw new TypeError(`The app already has the ${noun} ${name}.`);
    this.#handlers[kind].set(name, handler);
    this.#functions.push(fn);
  }
}
