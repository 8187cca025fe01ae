/** The client of one project's API. */
export class Client {
    /** @param {ConnectionOptions & {retries?: number}} [options] `retries` bounds how often a failed request is repeated. */
    constructor(options?: ConnectionOptions & {
        retries?: number;
    });
    /**
     * Stores a message, and returns its turn without waiting for the reply.
     * @param {string} conversation
     * @param {string} text
     * @param {MessageOptions & InConversation} [options]
     * @returns {Promise<TurnInfo>}
     */
    send(conversation: string, text: string, options?: MessageOptions & InConversation): Promise<TurnInfo>;
    /**
     * Stores a file that is too large to send with a message. Attach it as `{upload: id}`.
     * @param {string} conversation
     * @param {{name: string, mediaType: string, data: Uint8Array | Blob}} file
     * @param {InConversation} [options]
     * @returns {Promise<FileInfo & {id: string}>}
     */
    upload(conversation: string, { name, mediaType, data }: {
        name: string;
        mediaType: string;
        data: Uint8Array | Blob;
    }, options?: InConversation): Promise<FileInfo & {
        id: string;
    }>;
    /**
     * Sends a message, and returns its turn once that has succeeded or asks a question. Otherwise it throws `TurnFailed`.
     * @param {string} conversation
     * @param {string} text
     * @param {MessageOptions & InConversation} [options]
     */
    ask(conversation: string, text: string, options?: MessageOptions & InConversation): Promise<TurnInfo>;
    /**
     * Returns a turn once it has ended in whichever way, or has a question in its `waiting_for`.
     * @param {string} conversation
     * @param {string} turn
     * @param {InConversation} [options]
     */
    wait(conversation: string, turn: string, options?: InConversation): Promise<TurnInfo>;
    /**
     * Yields a turn's events from its start until it is done. If the connection breaks, it resumes where it was.
     * @param {string} conversation
     * @param {string} turn
     * @param {InConversation} [options]
     * @returns {AsyncGenerator<TurnEvent, TurnInfo>}
     */
    stream(conversation: string, turn: string, options?: InConversation): AsyncGenerator<TurnEvent, TurnInfo>;
    /**
     * Yields the transcript, oldest first.
     * @param {string} conversation
     * @param {InConversation & {markdown?: boolean}} [options]
     * @returns {AsyncGenerator<TranscriptMessage, void>}
     */
    messages(conversation: string, options?: InConversation & {
        markdown?: boolean;
    }): AsyncGenerator<TranscriptMessage, void>;
    /**
     * Returns the transcript's newest items, with the `position` for `follow` and the `next` cursor for earlier ones.
     * @param {string} conversation
     * @param {InConversation & {limit?: number, cursor?: string, markdown?: boolean}} [options]
     * @returns {Promise<{items: TranscriptMessage[], next: string | null, position: string}>}
     */
    latestMessages(conversation: string, options?: InConversation & {
        limit?: number;
        cursor?: string;
        markdown?: boolean;
    }): Promise<{
        items: TranscriptMessage[];
        next: string | null;
        position: string;
    }>;
    /**
     * Yields each change of a conversation after a position, until you stop. If the connection breaks, it resumes.
     * @param {string} conversation
     * @param {InConversation & {after?: string, markdown?: boolean}} [options]
     */
    follow(conversation: string, options?: InConversation & {
        after?: string;
        markdown?: boolean;
    }): AsyncGenerator<ConversationEvent, void>;
    /**
     * Returns one of a message's `files`.
     * @param {string} conversation
     * @param {string} message
     * @param {number} index
     * @param {InConversation} [options]
     * @returns {Promise<Uint8Array>}
     */
    messageFile(conversation: string, message: string, index: number, options?: InConversation): Promise<Uint8Array>;
    /**
     * Answers in the agent's place, as the person `name`. Call `pause` first to keep the agent from answering.
     * @param {string} conversation
     * @param {string} text
     * @param {InConversation & {name?: string, attachments?: Attachment[], idempotencyKey?: string}} [options]
     * @returns {Promise<{id: string, text: string, created_at: string}>}
     */
    reply(conversation: string, text: string, options?: InConversation & {
        name?: string;
        attachments?: Attachment[];
        idempotencyKey?: string;
    }): Promise<{
        id: string;
        text: string;
        created_at: string;
    }>;
    /**
     * Keeps the agent from going on. Messages are still stored.
     * @param {string} conversation
     * @param {InConversation} [options]
     * @returns {Promise<Conversation>}
     */
    pause(conversation: string, options?: InConversation): Promise<Conversation>;
    /**
     * @param {string} conversation
     * @param {InConversation} [options]
     * @returns {Promise<Conversation>}
     */
    resume(conversation: string, options?: InConversation): Promise<Conversation>;
    /**
     * Has another agent answer from the next turn on.
     * @param {string} conversation
     * @param {string} agent
     * @param {InConversation} [options]
     * @returns {Promise<Conversation>}
     */
    handOff(conversation: string, agent: string, options?: InConversation): Promise<Conversation>;
    /**
     * @param {string} conversation
     * @param {string} turn
     * @param {InConversation} [options]
     * @returns {Promise<TurnInfo>}
     */
    turn(conversation: string, turn: string, options?: InConversation): Promise<TurnInfo>;
    /**
     * Yields a conversation's turns, newest first.
     * @param {string} conversation
     * @param {InConversation & {status?: TurnStatus}} [options]
     * @returns {AsyncGenerator<TurnInfo, void>}
     */
    turns(conversation: string, options?: InConversation & {
        status?: TurnStatus;
    }): AsyncGenerator<TurnInfo, void>;
    /**
     * Stops a turn, and keeps its text so far.
     * @param {string} conversation
     * @param {string} turn
     * @param {InConversation} [options]
     * @returns {Promise<TurnInfo>}
     */
    cancel(conversation: string, turn: string, options?: InConversation): Promise<TurnInfo>;
    /**
     * Sends a signal, which ends one `waitFor` of that name in the conversation's agent.
     * @param {string} conversation
     * @param {string} name
     * @param {unknown} [data]
     * @param {InConversation & {idempotencyKey?: string}} [options]
     */
    signal(conversation: string, name: string, data?: unknown, options?: InConversation & {
        idempotencyKey?: string;
    }): Promise<void>;
    /**
     * @param {string} conversation
     * @param {InConversation} [options]
     * @returns {Promise<Conversation>}
     */
    conversation(conversation: string, options?: InConversation): Promise<Conversation>;
    /**
     * Yields the conversations, latest activity first.
     * @param {InConversation & OfPrincipal & InPeriod & {agent?: string, status?: TurnStatus, search?: string}} [options]
     * @returns {AsyncGenerator<Conversation, void>}
     */
    conversations({ signal, ...query }?: InConversation & OfPrincipal & InPeriod & {
        agent?: string;
        status?: TurnStatus;
        search?: string;
    }): AsyncGenerator<Conversation, void>;
    /**
     * Creates or changes a conversation. What is left out stays, and an empty text removes `instructions` or `timezone`.
     * @param {string} conversation
     * @param {InConversation & {instructions?: string, timezone?: string, title?: string, principal?: Principal, shared?: boolean}} options
     * @returns {Promise<Conversation>}
     */
    setConversation(conversation: string, { channel, signal, ...body }: InConversation & {
        instructions?: string;
        timezone?: string;
        title?: string;
        principal?: Principal;
        shared?: boolean;
    }): Promise<Conversation>;
    /**
     * Yields the best passages of a `folder`, or else of the conversations, or with `memory` of a user's memory.
     * @param {string} query
     * @param {InConversation & OfPrincipal & InPeriod & {folder?: string, memory?: boolean, limit?: number}} [options]
     * @returns {AsyncGenerator<SearchResult, void>}
     */
    search(query: string, { signal, ...filters }?: InConversation & OfPrincipal & InPeriod & {
        folder?: string;
        memory?: boolean;
        limit?: number;
    }): AsyncGenerator<SearchResult, void>;
    /**
     * Says how much of a folder can be searched, and which of its files cannot be read.
     * @param {string} folder
     * @param {Abortable} [options]
     * @returns {Promise<FolderIndex>}
     */
    folderIndex(folder: string, { signal }?: Abortable): Promise<FolderIndex>;
    /**
     * Returns a folder's skills, and the problems of those that cannot be used.
     * @param {string} folder
     * @param {Abortable} [options]
     * @returns {Promise<FolderSkills>}
     */
    skills(folder: string, { signal }?: Abortable): Promise<FolderSkills>;
    /**
     * Returns a user's memory. Each line names the turns that wrote it.
     * @param {string} user
     * @param {Omit<InMemory, "file">} [options]
     * @returns {Promise<Memory>}
     */
    memory(user: string, { tenant, signal }?: Omit<InMemory, "file">): Promise<Memory>;
    /**
     * Replaces one file of a user's memory.
     * @param {string} user
     * @param {string} text
     * @param {InMemory} [options]
     */
    writeMemory(user: string, text: string, { tenant, file, signal }?: InMemory): Promise<void>;
    /**
     * Replaces a text in one file of a user's memory. An empty replacement deletes it.
     * @param {string} user
     * @param {string} old
     * @param {string} replacement
     * @param {InMemory} [options]
     */
    editMemory(user: string, old: string, replacement: string, { tenant, file, signal }?: InMemory): Promise<void>;
    /**
     * Deletes all of a user's memory, or one file.
     * @param {string} user
     * @param {InMemory} [options]
     */
    deleteMemory(user: string, { tenant, file, signal }?: InMemory): Promise<void>;
    /**
     * @param {Abortable & OfPrincipal & {status?: ApprovalStatus, conversation?: string}} [options] The default status is `pending`.
     * @returns {AsyncGenerator<Approval, void>}
     */
    approvals({ signal, status, ...query }?: Abortable & OfPrincipal & {
        status?: ApprovalStatus;
        conversation?: string;
    }): AsyncGenerator<Approval, void>;
    /**
     * Lets a call go on, with `arguments` in place of its own if you give any.
     * @param {string} approval
     * @param {Abortable & {arguments?: object, comment?: string, by?: string}} [options]
     */
    approve(approval: string, options?: Abortable & {
        arguments?: object;
        comment?: string;
        by?: string;
    }): Promise<Approval>;
    /**
     * @param {string} approval
     * @param {Abortable & {comment?: string, by?: string}} [options]
     */
    reject(approval: string, options?: Abortable & {
        comment?: string;
        by?: string;
    }): Promise<Approval>;
    /**
     * Yields a conversation's calls, oldest first.
     * @param {string} conversation
     * @param {InConversation & {turn?: string, status?: CallStatus}} [options]
     * @returns {AsyncGenerator<Call, void>}
     */
    calls(conversation: string, options?: InConversation & {
        turn?: string;
        status?: CallStatus;
    }): AsyncGenerator<Call, void>;
    /**
     * Yields the project's uncertain calls, newest first.
     * @param {Abortable & OfPrincipal} [options]
     * @returns {AsyncGenerator<Call & {conversation: string, channel?: string | null}, void>}
     */
    uncertainCalls({ signal, ...query }?: Abortable & OfPrincipal): AsyncGenerator<Call & {
        conversation: string;
        channel?: string | null;
    }, void>;
    /**
     * Says what became of an uncertain call.
     * @param {string} conversation
     * @param {string} call
     * @param {InConversation & {happened: boolean, result?: string, by?: string}} options
     * @returns {Promise<Call>}
     */
    resolve(conversation: string, call: string, options: InConversation & {
        happened: boolean;
        result?: string;
        by?: string;
    }): Promise<Call>;
    /**
     * Issues a token. A `chat` token lets a browser talk to one agent in one conversation, or, if it has only a
     * principal, in all of that user's own.
     * @param {string} scope
     * @param {{name?: string, conversation?: string, agent?: string, tenant?: string, principal?: Principal, expiresInSeconds?: number}} [options]
     * @returns {Promise<{id: string, token: string, expires_at?: string | null}>}
     */
    issueToken(scope: string, { expiresInSeconds, ...fields }?: {
        name?: string;
        conversation?: string;
        agent?: string;
        tenant?: string;
        principal?: Principal;
        expiresInSeconds?: number;
    }): Promise<{
        id: string;
        token: string;
        expires_at?: string | null;
    }>;
    /** @param {string} id */
    revokeToken(id: string): Promise<void>;
    /**
     * Declares a definition, as in `put("agents", "support", {instructions})`.
     * @param {string} kind
     * @param {string} name
     * @param {object} definition Its fields are spelled as in the API.
     * @returns {Promise<Record<string, unknown>>}
     */
    put(kind: string, name: string, definition: object): Promise<Record<string, unknown>>;
    /**
     * @param {string} kind
     * @param {string} name
     * @returns {Promise<Record<string, unknown>>}
     */
    get(kind: string, name: string): Promise<Record<string, unknown>>;
    /**
     * @param {string} kind
     * @param {string} name
     */
    delete(kind: string, name: string): Promise<void>;
    /**
     * Makes any request of the API. After a failure that may pass, it repeats a `GET`, a `PUT`, and a request that has an
     * `Idempotency-Key` or is marked `repeatable`.
     * @template [T=unknown]
     * @param {"GET" | "PUT" | "POST" | "PATCH" | "DELETE"} method
     * @param {string} path The path under the project, such as `/agents/support`.
     * @param {RequestOptions & {repeatable?: boolean, timeoutMs?: number}} [options]
     * @returns {Promise<T>}
     */
    request<T = unknown>(method: "GET" | "PUT" | "POST" | "PATCH" | "DELETE", path: string, options?: RequestOptions & {
        repeatable?: boolean;
        timeoutMs?: number;
    }): Promise<T>;
    /**
     * Yields the items of any list of the API, page after page.
     * @template [T=unknown]
     * @param {string} path
     * @param {Pick<RequestOptions, "query" | "signal">} [options]
     * @returns {AsyncGenerator<T, void>}
     */
    items<T = unknown>(path: string, { query, signal }?: Pick<RequestOptions, "query" | "signal">): AsyncGenerator<T, void>;
    #private;
}
export type Abortable = {
    signal?: AbortSignal;
};
/**
 * `channel` names the conversation's channel, if it has one.
 */
export type InConversation = Abortable & {
    channel?: string;
};
export type OfPrincipal = {
    user?: string;
    tenant?: string;
};
/**
 * `until` is the first time that is too late.
 */
export type InPeriod = {
    since?: Date | string;
    until?: Date | string;
};
/**
 * `tenant` is the user's, if they have one.
 */
export type InMemory = Abortable & {
    tenant?: string;
    file?: string;
};
/**
 * A file, or the id of an upload.
 */
export type Attachment = {
    name: string;
    mediaType: string;
    data: Uint8Array;
} | {
    upload: string;
};
export type MessageOptions = {
    /**
     * The agent that answers this message and later ones.
     */
    agent?: string | undefined;
    /**
     * Who is speaking.
     */
    principal?: Principal | undefined;
    policy?: "queue" | "interrupt" | "steer" | "context" | "external" | undefined;
    /**
     * The id of the question that this message answers.
     */
    answers?: string | undefined;
    attachments?: Attachment[] | undefined;
    /**
     * A JSON Schema for the reply.
     */
    responseSchema?: object | undefined;
    /**
     * The same key gives the same turn. The default is new for each call.
     */
    idempotencyKey?: string | undefined;
};
import type { TurnInfo } from "./api.js";
import type { FileInfo } from "./api.js";
import type { TurnEvent } from "./api.js";
import type { TranscriptMessage } from "./api.js";
import type { ConversationEvent } from "./api.js";
import type { Conversation } from "./api.js";
import type { TurnStatus } from "./api.js";
import type { Principal } from "./api.js";
import type { SearchResult } from "./api.js";
import type { FolderIndex } from "./api.js";
import type { FolderSkills } from "./api.js";
import type { Memory } from "./api.js";
import type { ApprovalStatus } from "./api.js";
import type { Approval } from "./api.js";
import type { CallStatus } from "./api.js";
import type { Call } from "./api.js";
import type { RequestOptions } from "./http.js";
import type { ConnectionOptions } from "./settings.js";
