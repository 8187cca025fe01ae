/**
 * Yields the server-sent events of one response. A keep-alive comment is an event with no name.
 * @param {Http} http
 * @param {string} path
 * @param {RequestOptions} options
 * @returns {AsyncGenerator<{event?: string, id?: string, data: string}, void>}
 */
export function serverSentEvents(http: Http, path: string, options: RequestOptions): AsyncGenerator<{
    event?: string;
    id?: string;
    data: string;
}, void>;
import type { Http } from "./http.js";
import type { RequestOptions } from "./http.js";
