export type Principal = {
    user: string;
    tenant?: string | null;
};
export type Fault = {
    code: string;
    message: string;
};
export type Usage = {
    input_tokens: number;
    output_tokens: number;
    cached_input_tokens?: number;
    reasoning_tokens?: number;
    cost_usd?: number | null;
};
export type TurnStatus = "queued" | "running" | "waiting" | "succeeded" | "failed" | "cancelled";
export type CallStatus = "waiting" | "running" | "succeeded" | "failed" | "cancelled" | "uncertain";
export type ApprovalStatus = "pending" | "approved" | "rejected" | "expired" | "cancelled";
export type WaitingFor = {
    kind: "approval";
    id: string;
} | {
    kind: "account";
    id: string;
    integration: string;
    url?: string | null;
} | {
    kind: "resume";
    reason: string;
} | {
    kind: "worker";
    name: string;
    error?: Fault;
} | {
    kind: "sleep";
    until: string;
} | {
    kind: "signal";
    name: string;
};
/**
 * A message and the agent's answer to it.
 */
export type TurnInfo = {
    id: string;
    status: TurnStatus;
    /**
     * The reply so far.
     */
    text: string;
    /**
     * The reply as JSON.
     */
    output?: unknown;
    error?: Fault | null | undefined;
    waiting_for?: WaitingFor[] | undefined;
    usage?: Usage | null | undefined;
    agent?: string | null | undefined;
    model?: string | null | undefined;
    created_at: string;
    ended_at?: string | null | undefined;
};
export type Conversation = {
    id: string;
    title?: string | null | undefined;
    channel?: string | null | undefined;
    principal?: Principal | null | undefined;
    paused: boolean;
    waiting_for: WaitingFor[];
    uncertain_calls: string[];
    usage: Usage;
    active_at: string;
};
/**
 * A call to a tool, or a step of an agent's code.
 */
export type Call = {
    id: string;
    tool: string;
    status: CallStatus;
    turns: string[];
    arguments?: unknown;
    result?: string | null | undefined;
    error?: Fault | null | undefined;
    approval?: {
        id?: string | null;
        status: ApprovalStatus;
        reason: string;
        user_may_approve: boolean;
    } | null | undefined;
    principal?: Principal | null | undefined;
    created_at: string;
};
export type Approval = {
    id: string;
    status: ApprovalStatus;
    conversation: string;
    call: string;
    tool: string;
    arguments: unknown;
    reason: string;
    principal?: Principal | null | undefined;
    expires_at: string;
};
/**
 * One event of a turn. In each, `text` is the whole reply so far, which a `reset` may have shortened.
 */
export type TurnEvent = {
    type: "text";
    text: string;
    delta: string;
} | {
    type: "reset";
    text: string;
} | {
    type: "tool";
    text: string;
    call: Call;
} | {
    type: "done";
    text: string;
    turn: TurnInfo;
};
/**
 * An error in the format of RFC 9457.
 */
export type Problem = {
    status: number;
    code: string;
    detail: string;
    field?: string | null;
    limit?: string | null;
};
