import { EverturnError } from "./errors.js";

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
export function settingsFrom(options) {
  const env = globalThis.process?.env ?? {};
  let url = options.url || env.EVERTURN_URL;
  let token = options.token || env.EVERTURN_TOKEN;
  const dev = url && token ? undefined : runningDev();
  url = (url || dev?.url)?.replace(/\/+$/, "");
  if (!url)
    throw new EverturnError("there is no gateway: start `everturn dev`, or set EVERTURN_URL and EVERTURN_TOKEN");
  if (!/^https?:\/\//.test(url)) throw new EverturnError("the gateway's URL must begin with http:// or https://");
  // The local token is sent to the local gateway only.
  if (dev?.url === url.replace("//localhost:", "//127.0.0.1:")) token ||= dev.token;
  return { url, token, project: options.project || env.EVERTURN_PROJECT || "default" };
}

/** Finds `everturn dev` as the command does. Node's modules are not imported, so that browsers can load this file. */
function runningDev() {
  const node = /** @type {{getBuiltinModule?: (name: string) => unknown} | undefined} */ (globalThis.process);
  const fs = /** @type {typeof import("node:fs") | undefined} */ (node?.getBuiltinModule?.("node:fs"));
  if (!fs) return undefined;
  /** @param {string} path */
  const read = (path) => {
    try {
      return fs.readFileSync(path, "utf8").trim();
    } catch {
      return undefined;
    }
  };
  const { HOME, XDG_DATA_HOME, EVERTURN_DATA_DIR } = process.env;
  const data =
    process.platform === "darwin" ? `${HOME}/Library/Application Support` : XDG_DATA_HOME || `${HOME}/.local/share`;
  const folders = EVERTURN_DATA_DIR ? [EVERTURN_DATA_DIR] : [read(`${data}/everturn/last-dev`), `${data}/everturn/dev`];
  for (const folder of folders.filter(Boolean)) {
    const [url, token] = [read(`${folder}/url`), read(`${folder}/token`)];
    if (url && token) return { url: url.replace(/\/+$/, ""), token };
  }
  return undefined;
}
