/** Collects agents and tools, declares them, and works on their turns and calls. */
export class App {
    /** @param {ConnectionOptions & WorkerOptions} [options] */
    constructor(options?: ConnectionOptions & WorkerOptions);
    /**
     * Offers a function as a tool to the project's agents.
     * @template [T=Record<string, unknown>]
     * @param {string} name
     * @param {ToolOptions<T>} options
     * @param {(args: T, context: StepContext) => unknown} fn
     */
    tool<T = Record<string, unknown>>(name: string, options: ToolOptions<T>, fn: (args: T, context: StepContext) => unknown): void;
    /**
     * Offers a function as a tool that agents can name in their `guards`. If it throws, what it judges is blocked.
     * @param {string} name
     * @param {(judged: Judged, context: StepContext) => Verdict | Promise<Verdict>} fn
     * @param {{timeoutSeconds?: number}} [options]
     */
    guard(name: string, fn: (judged: Judged, context: StepContext) => Verdict | Promise<Verdict>, options?: {
        timeoutSeconds?: number;
    }): void;
    /**
     * Makes a function an agent. What it returns is the reply.
     * @overload
     * @param {string} name
     * @param {Agent} fn
     * @returns {void}
     */
    agent(name: string, fn: Agent): void;
    /**
     * Makes a function an agent that has options, such as tools, memory or guards.
     * @overload
     * @param {string} name
     * @param {AgentOptions} options
     * @param {Agent} fn
     * @returns {void}
     */
    agent(name: string, options: AgentOptions, fn: Agent): void;
    /**
     * Works until SIGTERM or Ctrl-C, lets the running steps finish, and ends the process. A second signal ends it at once.
     * @returns {Promise<never>}
     */
    run(): Promise<never>;
    /**
     * Works beside the rest of your program, and handles no signals of the process. Once `signal` aborts, the running
     * steps finish and this returns.
     * @param {{signal?: AbortSignal}} [options]
     */
    serve({ signal }?: {
        signal?: AbortSignal;
    }): Promise<void>;
    #private;
}
export type Agent = (turn: Turn) => unknown;
export type Handler = {
    declaration: {
        name: string;
    };
    answer: (lease: Lease) => Promise<void>;
};
export type WorkerOptions = {
    /**
     * The version of your code. The default is `EVERTURN_BUILD`, or else a digest of your source.
     */
    build?: string | undefined;
    /**
     * How many turns and calls may run at once. The default is 64.
     */
    slots?: number | undefined;
};
export type AgentOptions = {
    /**
     * The project's tools that it may use with `turn.call`.
     */
    tools?: string[] | undefined;
    /**
     * The folders that it can search.
     */
    knowledge?: string[] | undefined;
    /**
     * The folders that hold its skills.
     */
    skills?: string[] | undefined;
    /**
     * It remembers each user from one conversation to the next.
     */
    memory?: boolean | undefined;
    /**
     * That memory is shortened in the background.
     */
    consolidateMemory?: boolean | undefined;
    /**
     * The agents that it may hand the conversation to.
     */
    handoffs?: string[] | undefined;
    /**
     * The tools that judge its messages, calls and replies.
     */
    guards?: Guard[] | undefined;
};
import type { ToolOptions } from "./tool.js";
import type { StepContext } from "./context.js";
import type { Judged } from "./guard.js";
import type { Verdict } from "./guard.js";
import type { ConnectionOptions } from "../settings.js";
import { Turn } from "./turn.js";
import type { Lease } from "./lease.js";
import type { Guard } from "./guard.js";
