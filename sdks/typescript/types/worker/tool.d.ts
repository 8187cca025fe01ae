/**
 * `JSON.parse` rounds a large integer, so a tool would act on another id than the one that was asked for and approved.
 * @param {unknown} value
 */
export function refuseRounded(value: unknown): void;
/**
 * A function that the project's agents can call.
 * @template T
 */
export class Tool<T> {
    /**
     * @param {string} name
     * @param {ToolOptions<T>} options
     * @param {(args: T, context: StepContext) => unknown} fn
     */
    constructor(name: string, options: ToolOptions<T>, fn: (args: T, context: StepContext) => unknown);
    declaration: {
        name: string;
        description: string | undefined;
        parameters: unknown;
        approval: boolean | undefined;
        approval_when: object | undefined;
        background: boolean | undefined;
        show_result: boolean | undefined;
        read_only: boolean | undefined;
        repeatable: boolean | undefined;
        user_may_approve: boolean | undefined;
        approval_expiry_seconds: number | undefined;
        timeout_seconds: number | undefined;
    };
    /**
     * Carries out one call, and returns when its lease is over.
     * @param {Lease} lease
     */
    answer(lease: Lease): Promise<void>;
    #private;
}
export type Issue = {
    message: string;
    path?: readonly (PropertyKey | {
        key: PropertyKey;
    })[];
};
export type Validated<T> = {
    value: T;
    issues?: undefined;
} | {
    issues: readonly Issue[];
};
/**
 * The schema of a library that follows Standard Schema and Standard JSON Schema, such as Zod.
 */
export type StandardSchema<T> = {
    "~standard": {
        validate: (value: unknown) => Validated<T> | Promise<Validated<T>>;
        jsonSchema: {
            input: (options: {
                target: "draft-2020-12";
            }) => Record<string, unknown>;
        };
    };
};
export type ToolOptions<T> = {
    /**
     * It tells the model what the tool is for.
     */
    description?: string | undefined;
    /**
     * The schema of the arguments.
     */
    parameters?: StandardSchema<T> | {
        [keyword: string]: unknown;
        type: string;
        "~standard"?: undefined;
    } | undefined;
    /**
     * Whether a call waits for a person.
     */
    approval?: boolean | ((args: T) => boolean | Promise<boolean>) | undefined;
    /**
     * A JSON Schema of the arguments that need approval.
     */
    approvalWhen?: object | undefined;
    /**
     * A model's turn goes on while the function runs, and the result starts another.
     */
    background?: boolean | undefined;
    /**
     * The conversation's user is shown the result.
     */
    showResult?: boolean | undefined;
    /**
     * The function changes nothing, so an evaluation may run it.
     */
    readOnly?: boolean | undefined;
    /**
     * A call is safe to run again if it was cut off.
     */
    repeatable?: boolean | undefined;
    userMayApprove?: boolean | undefined;
    approvalExpirySeconds?: number | undefined;
    timeoutSeconds?: number | undefined;
};
import type { Lease } from "./lease.js";
import type { StepContext } from "./context.js";
