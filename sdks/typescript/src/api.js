// These are the API's objects. Their fields are spelled as the gateway sends them.

/** @typedef {{user: string, tenant?: string | null}} Principal */
/** @typedef {{code: string, message: string}} Fault */
/** @typedef {{input_tokens: number, output_tokens: number, cached_input_tokens?: number, reasoning_tokens?: number, cost_usd?: number | null}} Usage */
/** @typedef {"queued" | "running" | "waiting" | "succeeded" | "failed" | "cancelled"} TurnStatus */
/** @typedef {"waiting" | "running" | "succeeded" | "failed" | "cancelled" | "uncertain"} CallStatus */
/** @typedef {"pending" | "approved" | "rejected" | "expired" | "cancelled"} ApprovalStatus */

/**
 * @typedef {{kind: "approval", id: string}
 *   | {kind: "account", id: string, integration: string, url?: string | null}
 *   | {kind: "resume", reason: string}
 *   | {kind: "worker", name: string, error?: Fault}
 *   | {kind: "sleep", until: string}
 *   | {kind: "signal", name: string}} WaitingFor
 */

/**
 * A message and the agent's answer to it.
 * @typedef {object} TurnInfo
 * @property {string} id
 * @property {TurnStatus} status
 * @property {string} text The reply so far.
 * @property {unknown} [output] The reply as JSON.
 * @property {Fault | null} [error]
 * @property {WaitingFor[]} [waiting_for]
 * @property {Usage | null} [usage]
 * @property {string | null} [agent]
 * @property {string | null} [model]
 * @property {string} created_at
 * @property {string | null} [ended_at]
 */

/**
 * @typedef {object} Conversation
 * @property {string} id
 * @property {string | null} [title]
 * @property {string | null} [channel]
 * @property {Principal | null} [principal]
 * @property {string} [instructions]
 * @property {string} [timezone]
 * @property {string} [agent] The agent that last took up a turn.
 * @property {TurnStatus} [status] The status of its oldest open turn, or else of the turn that ended last.
 * @property {string} [excerpt] Where a search found its words.
 * @property {boolean} paused
 * @property {WaitingFor[]} waiting_for
 * @property {string[]} uncertain_calls
 * @property {Usage} usage
 * @property {string} active_at
 */

/**
 * A passage of a file, which has a `path`, or of a `conversation`.
 * @typedef {object} SearchResult
 * @property {string} excerpt
 * @property {number} score
 * @property {string} [path]
 * @property {string} [heading]
 * @property {number} [page]
 * @property {string} [conversation]
 * @property {string} [channel]
 * @property {string} [turn]
 * @property {"user" | "assistant"} [role]
 * @property {string} [time]
 */

/** @typedef {{path: string, reason: string}} FileProblem */
/** @typedef {{current: boolean, files: number, passages: number, unreadable_files: number, unreadable: FileProblem[]}} FolderIndex */
/** @typedef {{skills: {name: string, description: string, path: string}[], problems: FileProblem[]}} FolderSkills */

/**
 * @typedef {object} MemoryLine
 * @property {string} text
 * @property {string} written_at
 * @property {"agent" | "person" | "consolidation"} by
 * @property {{conversation: string, channel?: string, turn: string}[]} sources The turns that wrote it.
 */

/** @typedef {{files: {path: string, lines: MemoryLine[]}[]}} Memory */

/**
 * A call to a tool, or a step of an agent's code.
 * @typedef {object} Call
 * @property {string} id
 * @property {string} tool
 * @property {CallStatus} status
 * @property {string[]} turns
 * @property {unknown} [arguments]
 * @property {string | null} [result]
 * @property {Fault | null} [error]
 * @property {{id?: string | null, status: ApprovalStatus, reason: string, user_may_approve: boolean} | null} [approval]
 * @property {Principal | null} [principal]
 * @property {string} created_at
 */

/**
 * @typedef {object} Approval
 * @property {string} id
 * @property {ApprovalStatus} status
 * @property {string} conversation
 * @property {string} call
 * @property {string} tool
 * @property {unknown} arguments
 * @property {string} reason
 * @property {Principal | null} [principal]
 * @property {string} expires_at
 */

/**
 * One event of a turn. In each, `text` is the whole reply so far, which a `reset` may have shortened.
 * @typedef {{type: "text", text: string, delta: string}
 *   | {type: "reset", text: string}
 *   | {type: "tool", text: string, call: Call}
 *   | {type: "done", text: string, turn: TurnInfo}} TurnEvent
 */

/**
 * An error in the format of RFC 9457.
 * @typedef {{status: number, code: string, detail: string, field?: string | null, limit?: string | null}} Problem
 */

export {};
