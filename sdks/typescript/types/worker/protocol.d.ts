/** @import {Fault, FileInfo, Principal, TurnStatus, Usage} from "../api.js" */
export const PROTOCOL: 1;
export const SDK: "typescript/0.1.0";
/**
 * An earlier turn of the conversation.
 */
export type PastTurn = {
    /**
     * What the user said.
     */
    text: string;
    reply: string;
    status: TurnStatus;
    /**
     * The agent that answered it, if one did.
     */
    agent?: string | undefined;
    /**
     * The person who wrote the reply in the agent's place, if one did.
     */
    person?: {
        name?: string;
    } | undefined;
    /**
     * The format that the turn gave to `saveHistory`.
     */
    format?: string | undefined;
    /**
     * The items that it gave.
     */
    items?: unknown[] | undefined;
    /**
     * Its calls, if it saved no items.
     */
    calls?: {
        name: string;
        arguments: unknown;
        status: string;
        result?: string;
    }[] | undefined;
};
export type Skill = {
    name: string;
    description: string;
};
/**
 * A tool that Everturn offers to the agent's model, such as `search` or a handoff. `parameters` is the JSON Schema of its arguments.
 */
export type BuiltInTool = {
    name: string;
    description: string;
    parameters: object;
};
/**
 * A lease, as a claim's answer describes it.
 */
export type Grant = {
    id: string;
    kind: "turn" | "call";
    name: string;
    conversation: string;
    channel?: string | undefined;
    turn?: string | undefined;
    principal?: Principal | undefined;
    traceparent?: string | undefined;
    result_bytes: number;
    arguments?: Record<string, unknown> | undefined;
    text?: string | undefined;
    files?: FileInfo[] | undefined;
    instructions?: string | undefined;
    timezone?: string | undefined;
    memory?: string[] | undefined;
    memory_note?: string | undefined;
    skills?: Skill[] | undefined;
    skill_instructions?: string | undefined;
    tools?: BuiltInTool[] | undefined;
    response_schema?: object | undefined;
    history?: PastTurn[] | undefined;
    handoff?: PastTurn | undefined;
    handoffs?: Record<string, string> | undefined;
};
export type Claimed = {
    leases?: Grant[];
    cancelled?: string[];
    ended?: string[];
    lease_seconds: number;
};
export type Begin = {
    key: string;
    kind: "step" | "tool" | "model" | "sleep" | "signal" | "call" | "agent";
    name?: string | undefined;
    arguments?: unknown;
    repeatable?: boolean | undefined;
    approval?: boolean | undefined;
    user_may_approve?: boolean | undefined;
    editable?: boolean | undefined;
    steering_key?: string | undefined;
    seconds?: number | undefined;
};
export type Outcome = {
    result?: unknown;
    error?: Fault;
    uncertain?: boolean;
    resolved?: boolean;
};
export type Begun = Outcome & {
    key: string;
    status: "run" | "done" | "wait";
    idempotency_key?: string;
    approved?: boolean;
    arguments?: Record<string, unknown>;
};
export type Finish = Outcome & {
    key: string;
    text?: string;
    usage?: Usage;
    model?: string;
};
export type SavedHistory = {
    format: string;
    items: unknown;
    replaces: boolean;
};
export type Ending = {
    text?: string;
    output?: unknown;
    error?: Fault;
    history?: SavedHistory;
    release?: true;
};
import type { TurnStatus } from "../api.js";
import type { Principal } from "../api.js";
import type { FileInfo } from "../api.js";
import type { Fault } from "../api.js";
import type { Usage } from "../api.js";
