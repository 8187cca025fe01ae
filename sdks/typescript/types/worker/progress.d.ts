/** Shows the user how far a running tool is. It sends only the latest report, so a tool may report as often as it likes. */
export class Progress {
    /**
     * @param {Lease} lease
     * @param {string} key
     */
    constructor(lease: Lease, key: string);
    /**
     * @param {string} [message]
     * @param {{fraction?: number}} [options]
     */
    report(message?: string, { fraction }?: {
        fraction?: number;
    }): void;
    close(): void;
    #private;
}
import type { Lease } from "./lease.js";
