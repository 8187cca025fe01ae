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
/**
 * A question to the user. Give its `id` as a message's `answers`.
 */
export type Question = {
    id: string;
    question: string;
    choices?: string[];
    schema?: object;
    expires_at: string;
};
export type WaitingFor = {
    kind: "approval";
    id: string;
} | {
    kind: "review";
    id: string;
} | ({
    kind: "question";
} & Question) | {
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
    instructions?: string | undefined;
    timezone?: string | undefined;
    /**
     * The agent that last took up a turn.
     */
    agent?: string | undefined;
    /**
     * The status of its oldest open turn, or else of the turn that ended last.
     */
    status?: TurnStatus | undefined;
    /**
     * Where a search found its words.
     */
    excerpt?: string | undefined;
    paused: boolean;
    waiting_for: WaitingFor[];
    uncertain_calls: string[];
    usage: Usage;
    active_at: string;
};
/**
 * A passage of a file, which has a `path`, or of a `conversation`.
 */
export type SearchResult = {
    excerpt: string;
    score: number;
    path?: string | undefined;
    heading?: string | undefined;
    page?: number | undefined;
    conversation?: string | undefined;
    channel?: string | undefined;
    turn?: string | undefined;
    role?: "user" | "assistant" | undefined;
    time?: string | undefined;
};
export type FileProblem = {
    path: string;
    reason: string;
};
export type FolderIndex = {
    current: boolean;
    files: number;
    passages: number;
    unreadable_files: number;
    unreadable: FileProblem[];
};
export type FolderSkills = {
    skills: {
        name: string;
        description: string;
        path: string;
    }[];
    problems: FileProblem[];
};
export type MemoryLine = {
    text: string;
    written_at: string;
    by: "agent" | "person" | "consolidation";
    /**
     * The turns that wrote it.
     */
    sources: {
        conversation: string;
        channel?: string;
        turn: string;
    }[];
};
export type Memory = {
    files: {
        path: string;
        lines: MemoryLine[];
    }[];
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
    /**
     * The caller's own, if a guard or an approver has changed them.
     */
    original_arguments?: unknown;
    background?: boolean | undefined;
    progress?: {
        message?: string;
        fraction?: number;
    } | undefined;
    question?: Question | undefined;
    show_result?: boolean | undefined;
    /**
     * It is a guard's call, whose arguments no user may see.
     */
    guard?: boolean | undefined;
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
    type: "question";
    text: string;
    question: Question;
} | {
    type: "done";
    text: string;
    turn: TurnInfo;
};
export type FileInfo = {
    name: string;
    media_type: string;
    bytes: number;
};
/**
 * An item of a conversation's transcript.
 */
export type TranscriptMessage = {
    id: string;
    role: "user" | "assistant";
    text: string;
    turn?: string | undefined;
    created_at: string;
    files?: FileInfo[] | undefined;
    agent?: string | undefined;
    /**
     * A person wrote it in the agent's place.
     */
    person?: {
        name?: string;
    } | undefined;
    question?: Question | undefined;
    /**
     * A call whose result the user is shown.
     */
    call?: Call | undefined;
    /**
     * Its text is still growing.
     */
    is_open?: boolean | undefined;
    /**
     * Its turn has failed.
     */
    error?: Fault | undefined;
    markdown?: unknown;
};
/**
 * One event of a conversation. A `message` replaces any that has its id, and a `delta` is appended to an open one.
 */
export type ConversationEvent = {
    type: "message";
    data: TranscriptMessage;
} | {
    type: "delta";
    data: {
        id: string;
        text: string;
    };
} | {
    type: "turn";
    data: TurnInfo;
} | {
    type: "call";
    data: Call;
} | {
    type: "conversation";
    data: {
        paused: boolean;
        agent?: string;
    };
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
