import { Watchdog } from "./http.js";

/** @import {Http, RequestOptions} from "./http.js" */

/** The gateway sends a comment every 15 seconds, so a longer silence means that the connection is dead. */
const SILENCE_MS = 45_000;

/**
 * Yields the server-sent events of one response. A keep-alive comment is an event with no name.
 * @param {Http} http
 * @param {string} path
 * @param {RequestOptions} options
 * @returns {AsyncGenerator<{event?: string, id?: string, data: string}, void>}
 */
export async function* serverSentEvents(http, path, options) {
  const watchdog = new Watchdog(SILENCE_MS, options.signal);
  let reader;
  try {
    const response = await http.open("GET", path, { ...options, signal: watchdog.signal });
    reader = response.body?.getReader();
    const decoder = new TextDecoder();
    let rest = "";
    while (reader) {
      watchdog.restart();
      const { done, value } = await http.connected(reader.read(), watchdog.signal);
      if (done) return;
      const blocks = (rest + decoder.decode(value, { stream: true })).split("\n\n");
      rest = blocks.pop() ?? "";
      yield* blocks.map(parse);
    }
  } finally {
    watchdog.stop();
    reader?.cancel().catch(() => {});
  }
}

/** @param {string} block */
function parse(block) {
  const lines = block.split("\n");
  /** @param {string} name */
  const values = (name) =>
    lines.filter((line) => line.startsWith(`${name}:`)).map((line) => line.slice(name.length + 1).replace(/^ /, ""));
  return { event: values("event").pop(), id: values("id").pop(), data: values("data").join("\n") };
}
