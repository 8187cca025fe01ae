// What the project stores, and the limits that are in force for it.

import { get } from "../api.js";
import { h } from "../shared/dom.js";
import { number } from "../format.js";
import { plain } from "../shared/json.js";
import { may } from "../session.js";
import { empty, facts, live, notice, page, table } from "../widgets.js";

const POLL_MILLISECONDS = 10_000;
const MIB = 1 << 20;

const mebibytes = (bytes) => `${(plain(bytes) / MIB).toFixed(1)} MiB`;
const outOf = (used, most, show) => (most === undefined ? show(used) : `${show(used)} of ${show(most)}`);

function shown(value) {
  if (Array.isArray(value)) return value.join(", ") || "only the default model";
  if (typeof value === "boolean") return value ? "yes" : "no";
  return number(plain(value));
}

function draw([stored, inForce]) {
  const rows = Object.entries(inForce).map(([name, value]) => [h("code", name), shown(value)]);
  return h(
    ".stack",
    inForce.suspended && notice("bad", "The operator has suspended this project, so it starts no new work."),
    facts({
      Stored: outOf(stored.bytes, stored.limit_bytes, mebibytes),
      Events: mebibytes(stored.event_bytes),
      Files: mebibytes(stored.blob_bytes),
      Secrets: outOf(stored.secrets, stored.secrets_limit, shown),
    }),
    h(".card", table(["Limit", "In force"], rows)),
  );
}

export function limits(signal) {
  if (!may("admin")) return empty("lock", "This needs the scope admin", "It shows the project's storage and limits.");
  const found = live({
    signal,
    every: POLL_MILLISECONDS,
    load: (signal) => Promise.all([get("storage", {}, signal), get("limits", {}, signal)]),
    draw,
  });
  return page("Limits", "What the project stores, and what it may use. Only the operator changes a limit.", found);
}
