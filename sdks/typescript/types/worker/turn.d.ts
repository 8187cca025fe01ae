/** A reply that has both a text for people and JSON for programs. */
export class Reply {
    /**
     * @param {string} text
     * @param {unknown} [output]
     */
    constructor(text: string, output?: unknown);
    text: string;
    output: unknown;
}
/**
 * One message to an agent, and the means to answer it durably.
 *
 * If the worker dies or the turn waits, the agent's function runs again from the top, and each step that has an outcome
 * returns it without running. So keep everything that has an effect, or may differ between runs, in a step.
 */
export class Turn {
    /**
     * `App` calls this. It runs an agent's function, and returns when the lease is over.
     * @param {Lease} lease
     * @param {(turn: Turn) => unknown} agent
     */
    static answer(lease: Lease, agent: (turn: Turn) => unknown): Promise<void>;
    /**
     * @private
     * @param {Lease} lease
     * @param {Run} run
     */
    private constructor();
    id: string;
    agent: string;
    conversation: string;
    channel: string | undefined;
    principal: import("../api.js").Principal | undefined;
    text: string;
    instructions: string | undefined;
    timezone: string | undefined;
    /** The agent has memory, and the conversation is one person's. */
    hasMemory: boolean;
    /** The lines of that person's memory that belong in a prompt, as they were when the turn began. */
    memory: string[];
    /** A text for a user's message, which shows those lines to a model as data. */
    memoryNote: string | undefined;
    skills: import("./protocol.js").Skill[];
    /** A text for the system prompt, which lists the skills. */
    skillInstructions: string | undefined;
    /** The tools that Everturn offers to the agent's model, such as `search`, `ask_user` and its handoffs. */
    tools: import("./protocol.js").BuiltInTool[];
    responseSchema: object | undefined;
    /** The trace that your spans should continue. */
    traceparent: string | undefined;
    /** The conversation's earlier turns, oldest first. */
    history: import("./protocol.js").PastTurn[];
    /** What another agent said and did in this turn, if it handed the turn to this one. */
    handoff: import("./protocol.js").PastTurn | undefined;
    files: {
        name: string;
        mediaType: string;
        size: number;
        read: () => Promise<Uint8Array<ArrayBuffer>>;
    }[];
    /** It aborts when this process stops running the turn, for example because it is parked or cancelled. */
    signal: AbortSignal;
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
    step<A extends unknown[], T>(step: string | StepOptions, fn: (...args: A) => T, ...args: A): Promise<Stored<Awaited<T>>>;
    /**
     * Waits for a time, without holding a process.
     * @param {number} seconds
     * @returns {Promise<void>}
     */
    sleep(seconds: number): Promise<void>;
    /**
     * Waits for the conversation's next signal of this name, and returns its data. After `timeoutSeconds`, it throws
     * `StepFailed` with the code `timeout`.
     * @template [T=unknown]
     * @param {string} name
     * @param {{timeoutSeconds?: number}} [options]
     * @returns {Promise<T>}
     */
    waitFor<T = unknown>(name: string, { timeoutSeconds }?: {
        timeoutSeconds?: number;
    }): Promise<T>;
    /**
     * Has Everturn call one of the project's tools, which the agent must name in its `tools`.
     * @param {string} tool
     * @param {Record<string, unknown>} [args]
     */
    call(tool: string, args?: Record<string, unknown>): Promise<string>;
    /**
     * Searches the agent's knowledge, and with memory also the user's memory and past conversations. The best is first.
     * @param {string} query
     * @param {{only?: "documents" | "memory" | "conversations"}} [options]
     * @returns {Promise<Passage[]>}
     */
    search(query: string, options?: {
        only?: "documents" | "memory" | "conversations";
    }): Promise<Passage[]>;
    /**
     * Adds to the user's memory, for later turns. It throws `StepFailed` unless `hasMemory` is true.
     * @param {string} text
     */
    remember(text: string): Promise<string>;
    /**
     * Returns a skill's instructions, or another file in its directory.
     * @param {string} name
     * @param {string} [path]
     */
    readSkill(name: string, path?: string): Promise<string>;
    /**
     * Hands a task to another agent, and returns its reply.
     * @param {string} agent
     * @param {string} task
     */
    ask(agent: string, task: string): Promise<string>;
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
    askUser<T = string>(question: string, options?: {
        choices?: string[];
        schema?: object;
    }): Promise<T>;
    /** Returns the messages that have been sent to steer this turn, each once. This turn then answers them too. */
    takeMessages(): Promise<Message[]>;
    /**
     * Hands the conversation to one of the agent's `handoffs`, who goes on with this turn once your function returns.
     * @param {string} agent
     * @param {string} [reason]
     * @returns {Promise<void>}
     */
    handOff(agent: string, reason?: string): Promise<void>;
    /**
     * Adds to the reply now. A replay does not say it again.
     * @param {string} text
     * @returns {Promise<void>}
     */
    say(text: string): Promise<void>;
    /**
     * Adds to the reply each text that a generator yields, and returns them joined. If it is cut off, it runs again and
     * readers start over, so it must be safe to repeat.
     * @template {unknown[]} A
     * @param {string} name
     * @param {(...args: A) => AsyncIterable<string> | Iterable<string> | Promise<AsyncIterable<string>>} fn
     * @param {A} args
     * @returns {Promise<string>}
     */
    stream<A extends unknown[]>(name: string, fn: (...args: A) => AsyncIterable<string> | Iterable<string> | Promise<AsyncIterable<string>>, ...args: A): Promise<string>;
    /**
     * Keeps what this turn adds to the history, in a form of your own, for the `history` of later turns.
     * @param {string} format
     * @param {unknown[]} items
     * @param {{replaces?: boolean}} [options] With `replaces`, the earlier turns are dropped.
     */
    saveHistory(format: string, items: unknown[], { replaces }?: {
        replaces?: boolean;
    }): void;
    /**
     * Returns the key of the next step of this name, which is the same in each replay.
     * @param {string} name
     */
    key(name: string): string;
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
    runModel<T>(key: string, fn: (step: ModelStep) => T, name?: string, options?: {
        onMessage?: (message: Message) => unknown;
    }): Promise<Stored<Awaited<T>>>;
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
    runTool<T>(key: string, name: string, args: Record<string, unknown>, fn: (context: StepContext) => T, options?: {
        repeatable?: boolean;
        approval?: boolean;
        userMayApprove?: boolean;
        editable?: boolean;
    }): Promise<Stored<Awaited<T>>>;
    /**
     * Works like `call` under a key of your own, for a call that a model chose.
     * @param {string} key
     * @param {string} name
     * @param {Record<string, unknown>} args
     */
    runCall(key: string, name: string, args: Record<string, unknown>): Promise<string>;
    #private;
}
/**
 * What a value is once it has been stored as JSON and read back. A `Date`, for example, is a string.
 */
export type Stored<T> = T extends {
    toJSON(): infer J;
} ? J : T extends object ? { [K in keyof T]: Stored<T[K]>; } : T;
export type StepOptions = {
    name: string;
    /**
     * It tells apart steps of one name that may start in any order.
     */
    key?: string | number | undefined;
    /**
     * The step is safe to run again if it was cut off.
     */
    repeatable?: boolean | undefined;
    /**
     * The step waits for a person.
     */
    approval?: boolean | undefined;
};
/**
 * A running model call.
 */
export type ModelStep = {
    /**
     * Shows readers more text.
     */
    write: (text: string) => void;
    signal: AbortSignal;
    /**
     * What the step adds to the reply. Unless you set it, it is all that was written.
     */
    text?: string | undefined;
    usage?: Usage | undefined;
    /**
     * The model, as `PROVIDER/NAME`.
     */
    model?: string | undefined;
};
/**
 * A result of `turn.search`. It has a document's `path`, a file of the `memory`, or a `conversation`.
 */
export type Passage = {
    passage: string;
    path?: string | undefined;
    heading?: string | undefined;
    page?: number | undefined;
    memory?: string | undefined;
    conversation?: string | undefined;
    turn?: string | undefined;
    role?: "user" | "assistant" | undefined;
    time?: string | undefined;
};
/**
 * A message that the user sent to steer the running turn.
 */
export type Message = {
    turn: string;
    text: string;
    files: {
        name: string;
        mediaType: string;
        size: number;
        read: () => Promise<Uint8Array>;
    }[];
};
import type { StepContext } from "./context.js";
import type { Lease } from "./lease.js";
import type { Usage } from "../api.js";
