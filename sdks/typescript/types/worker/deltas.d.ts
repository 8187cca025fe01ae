/** Shows readers the text of a model step as it grows. Its finish has the whole text, so a failure here loses nothing. */
export class Deltas {
    /**
     * @param {Lease} lease
     * @param {string} key
     */
    constructor(lease: Lease, key: string);
    /** @param {string} text */
    write(text: string): void;
    close(): void;
    #private;
}
import type { Lease } from "./lease.js";
