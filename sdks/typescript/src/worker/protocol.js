// These are the messages of docs/reference/worker-protocol.md.

/** @import {Fault, FileInfo, Principal, TurnStatus, Usage} from "../api.js" */

export const PROTOCOL = 1;
export const SDK = "typescript/0.1.0";

/**
 * An earlier turn of the conversation.
 * @typedef {object} PastTurn
 * @property {string} text What the user said.
 * @property {string} reply
 * @property {TurnStatus} status
 * @property {string} [agent] The agent that answered it, if one did.
 * @property {{name?: string}} [person] The person who wrote the reply in the agent's place, if one did.
 * @property {string} [format] The format that the turn gave to `saveHistory`.
 * @property {unknown[]} [items] The items that it gave.
 * @property {{name: string, arguments: unknown, status: string, result?: string}[]} [calls] Its calls, if it saved no items.
 */

/** @typedef {{name: string, description: string}} Skill */

/**
 * A tool that Everturn offers to the agent's model, such as `search` or a handoff. `parameters` is the JSON Schema of its arguments.
 * @typedef {{name: string, description: string, parameters: object}} BuiltInTool
 */

/**
 * A lease, as a claim's answer describes it.
 * @typedef {object} Grant
 * @property {string} id
 * @property {"turn" | "call"} kind
 * @property {string} name
 * @property {string} conversation
 * @property {string} [channel]
 * @property {string} [turn]
 * @property {Principal} [principal]
 * @property {string} [traceparent]
 * @property {number} result_bytes
 * @property {Record<string, unknown>} [arguments]
 * @property {string} [text]
 * @property {FileInfo[]} [files]
 * @property {string} [instructions]
 * @property {string} [timezone]
 * @property {string[]} [memory]
 * @property {string} [memory_note]
 * @property {Skill[]} [skills]
 * @property {string} [skill_instructions]
 * @property {BuiltInTool[]} [tools]
 * @property {object} [response_schema]
 * @property {PastTurn[]} [history]
 * @property {PastTurn} [handoff]
 * @property {Record<string, string>} [handoffs]
 */

/** @typedef {{leases?: Grant[], cancelled?: string[], ended?: string[], lease_seconds: number}} Claimed */

/**
 * @typedef {object} Begin
 * @property {string} key
 * @property {"step" | "tool" | "model" | "sleep" | "signal" | "call" | "agent"} kind
 * @property {string} [name]
 * @property {unknown} [arguments]
 * @property {boolean} [repeatable]
 * @property {boolean} [approval]
 * @property {boolean} [user_may_approve]
 * @property {boolean} [editable]
 * @property {string} [steering_key]
 * @property {number} [seconds]
 */

/** @typedef {{result?: unknown, error?: Fault, uncertain?: boolean, resolved?: boolean}} Outcome */
/** @typedef {Outcome & {key: string, status: "run" | "done" | "wait", idempotency_key?: string, approved?: boolean, arguments?: Record<string, unknown>}} Begun */
/** @typedef {Outcome & {key: string, text?: string, usage?: Usage, model?: string}} Finish */
/** @typedef {{format: string, items: unknown, replaces: boolean}} SavedHistory */
/** @typedef {{text?: string, output?: unknown, error?: Fault, history?: SavedHistory, release?: true}} Ending */
