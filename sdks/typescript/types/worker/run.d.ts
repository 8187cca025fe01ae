/**
 * Carries the steps of one turn to the gateway and back, with one request at a time.
 *
 * When the turn parks, is cancelled or loses its lease, its steps never settle, and its code is left to the garbage
 * collector. An exception could be caught, and the code would then go on without a lease.
 */
export class Run {
    /** @param {Lease} lease */
    constructor(lease: Lease);
    /** It aborts when this worker stops running the turn's code. */
    signal: AbortSignal;
    /**
     * @param {Begin} begin
     * @param {Pick<Step, "run" | "details">} [work]
     * @returns {Promise<unknown>}
     */
    step(begin: Begin, work?: Pick<Step, "run" | "details">): Promise<unknown>;
    /**
     * Ends the turn once its running steps have finished.
     * @param {Ending} ending
     */
    end(ending: Ending): void;
    /** Returns when the lease is over, and no dangerous step is running. */
    drive(): Promise<void>;
    #private;
}
/**
 * A step that the turn's code awaits.
 */
export type Step = {
    begin: Begin;
    /**
     * Only the steps that this worker carries out have it.
     */
    run?: ((context: StepContext) => unknown) | undefined;
    /**
     * It is called when `run` has ended, and adds to the finish.
     */
    details?: ((outcome: Outcome) => Partial<Finish>) | undefined;
    scope: Scope | undefined;
    resolve: (result: unknown) => void;
    reject: (error: unknown) => void;
};
import type { Begin } from "./protocol.js";
import type { Ending } from "./protocol.js";
import type { Lease } from "./lease.js";
import type { StepContext } from "./context.js";
import type { Outcome } from "./protocol.js";
import type { Finish } from "./protocol.js";
import type { Scope } from "./context.js";
