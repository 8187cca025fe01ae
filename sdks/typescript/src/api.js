// These are the API's objects. Their fields are spelled as the gateway sends them.

/** @typedef {{user: string, tenant?: string | null}} Principal */
/** @typedef {{code: string, message: string}} Fault */
/** @typedef {{input_tokens: number, output_tokens: number, cached_input_tokens?: number, reasoning_tokens?: number, cost_usd?: number | null}} Usage */
/** @typedef {"queued" | "running" | "waiting" | "succeeded" | "failed" | "cancelled"} TurnStatus */
/** @typedef {"waiting" | "running" | "succeeded" | "failed" | "cancelled" | "uncertain"} CallStatus */
/** @typedef {"pending" | "approved" | "rejected" | "expired" | "cancelled"} ApprovalStatus */

/**
 * A question to the user. Give its `id` as a message's `answers`.
 * @typedef {{id: string, question: string, choices?: string[], schema?: object, expires_at: string}} Question
 */

/**
 * @typedef {{kind: "approval", id: string}
 *   | {kind: "review", id: string}
 *   | ({kind: "question"} & Question)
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
 * @property {unknown} [original_arguments] The caller's own, if a guard or an approver has changed them.
 * @property {boolean} [background]
 * @property {{message?: string, fraction?: number}} [progress]
 * @property {Question} [question]
 * @property {boolean} [show_result]
 * @property {boolean} [guard] It is a guard's call, whose arguments no user may see.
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
 *   | {type: "question", text: string, question: Question}
 *   | {type: "done", text: string, turn: TurnInfo}} TurnEvent
 */

/** @typedef {{name: string, media_type: string, bytes: number}} FileInfo */

/**
 * An item of a conversation's transcript.
 * @typedef {object} TranscriptMessage
 * @property {string} id
 * @property {"user" | "assistant"} role
 * @property {string} text
 * @property {string} [turn]
 * @property {string} created_at
 * @property {FileInfo[]} [files]
 * @property {string} [agent]
 * @property {{name?: string}} [person] A person wrote it in the agent's place.
 * @property {Question} [question]
 * @property {Call} [call] A call whose result the user is shown.
 * @property {boolean} [is_open] Its text is still growing.
 * @property {Fault} [error] Its turn has failed.
 * @property {unknown} [markdown]
 */

/**
 * One event of a conversation. A `message` replaces any that has its id, and a `delta` is appended to an open one.
 * @typedef {{type: "message", data: TranscriptMessage}
 *   | {type: "delta", data: {id: string, text: string}}
 *   | {type: "turn", data: TurnInfo}
 *   | {type: "call", data: Call}
 *   | {type: "conversation", data: {paused: boolean, agent?: string}}} ConversationEvent
 */

/**
 * An error in the format of RFC 9457.
 * @typedef {{status: number, code: string, detail: string, field?: string | null, limit?: string | null}} Problem
 */

export {};
