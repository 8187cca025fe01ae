/**
 * @typedef {object} ConnectionOptions
 * @property {string} [url] The gateway. The default is `EVERTURN_URL`, or else the last `everturn dev`.
 * @property {string} [token] The default is `EVERTURN_TOKEN`, or else the token of that `everturn dev`.
 * @property {string} [project] The default is `EVERTURN_PROJECT`, or else `default`.
 */
/** @typedef {{url: string, token: string | undefined, project: string}} Settings */
/**
 * @param {ConnectionOptions} options
 * @returns {Settings}
 */
export function settingsFrom(options: ConnectionOptions): Settings;
export type ConnectionOptions = {
    /**
     * The gateway. The default is `EVERTURN_URL`, or else the last `everturn dev`.
     */
    url?: string | undefined;
    /**
     * The default is `EVERTURN_TOKEN`, or else the token of that `everturn dev`.
     */
    token?: string | undefined;
    /**
     * The default is `EVERTURN_PROJECT`, or else `default`.
     */
    project?: string | undefined;
};
export type Settings = {
    url: string;
    token: string | undefined;
    project: string;
};
