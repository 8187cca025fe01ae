export namespace GUARD_OPTIONS {
    let tool: string;
    let on: string;
    let tools: string;
}
export type Verdict = {
    verdict: "allow" | "rewrite" | "block" | "ask";
    reason?: string;
    text?: string;
    arguments?: object;
};
export namespace Verdict {
    function allow(): Verdict;
    function rewrite(replacement: string | object): Verdict;
    function block(reason?: string, { text }?: {
        text?: string;
    }): Verdict;
    function ask(reason?: string): Verdict;
}
/**
 * One of an agent's guards.
 */
export type Guard = {
    /**
     * The tool that judges, which may be of any kind.
     */
    tool: string;
    on: "message" | "call" | "reply";
    /**
     * The tools whose calls it judges. The default is all tools.
     */
    tools?: string[] | undefined;
};
/**
 * What a guard is given to judge.
 */
export type Judged = {
    on: "message" | "reply";
    text: string;
    files: import("../api.js").FileInfo[];
} | {
    on: "call";
    tool: string;
    arguments: Record<string, unknown>;
};
