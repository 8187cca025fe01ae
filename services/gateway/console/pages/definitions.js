// What a project has declared. `everturn apply` and the API change it.

import { get, list, post } from "../api.js";
import { h, reconcile } from "../shared/dom.js";
import { ago, capitalised, count, duration, json } from "../format.js";
import { conversationHref, encode } from "../routes.js";
import { badge, button, dialog, empty, live, notice, page, sentence, status, table, toast } from "../widgets.js";

const PAGE = 100;
const FIRINGS = 30;
const POLL_MILLISECONDS = 5000;

/** `describe` gives an item's `marks`, `text`, `meta` and `actions`, and `more` adds to its drawer. */
function catalogue({ name: kind, summary }, { describe, more }) {
  const open = (item) =>
    dialog("drawer", item.name, (signal) =>
      h(".stack", more?.(item, signal), h("h3", "Definition"), json(item)),
    );
  const entry = (item) => {
    const { marks, text, meta, actions } = describe(item);
    return h(
      ".entry",
      h(
        ".grows",
        h(".line", h("button.name", { onclick: () => open(item) }, item.name), marks),
        text && h("p.clamped", text),
        h(
          "p.meta",
          [...meta, item.revision > 0 && `revision ${item.revision}`].map((part) => part && h("span", part)),
        ),
      ),
      actions,
    );
  };
  return (signal) => {
    const [entries, further] = [h(".card.entries"), button("Show more", () => found.more())];
    const all = h(".stack", entries, further);
    const found = live({
      signal,
      every: POLL_MILLISECONDS,
      load: (signal, pages) => list(kind, {}, pages * PAGE, signal),
      draw({ items, next }) {
        reconcile(
          entries,
          items.toSorted((a, b) => a.name.localeCompare(b.name)),
          { key: ({ name }) => name, draw: entry },
        );
        further.hidden = !next;
        const hint = [
          "Declare one as ",
          h("code", `[${kind}.NAME]`),
          " in a file, and run ",
          h("code", "everturn apply"),
          ".",
        ];
        return items.length ? all : empty(kind, `No ${kind} yet`, hint);
      },
    });
    return page(capitalised(kind), summary, found);
  };
}

const agents = {
  describe: ({ worker, model, instructions, tools = [], handoffs = [], guards = [] }) => ({
    marks: badge(worker ? "code" : (model ?? "default model")),
    text: worker ? "Your worker runs it." : (instructions ?? "No instructions."),
    meta: [
      tools.length ? tools.join(", ") : "no tools",
      handoffs.length > 0 && `hands off to ${handoffs.join(", ")}`,
      guards.length > 0 && `guarded by ${[...new Set(guards.map(({ tool }) => tool))].join(", ")}`,
    ],
  }),
};

/** The health and functions of an MCP server or an OpenAPI document. Each load has a worker ask the server, so it is not repeated. */
function server({ name, kind, url, command }, signal) {
  if (kind !== "openapi" && (kind !== "mcp" || !(url || command))) return null;
  const row = ({ name, description, read_only }) => [
    h("code", name),
    [read_only && badge("read-only", "good"), h("p.clamped", description)],
  ];
  const report = live({
    signal,
    load: (signal) => get(`tools/${encode(name)}/server`, {}, signal),
    draw: ({ status: health, error, protocol_version, instructions, functions, left_out }) =>
      h(
        ".stack",
        h(
          ".line",
          badge(health, health === "up" ? "good" : "bad"),
          h("p.meta.grows", protocol_version && `MCP ${protocol_version}, `, health === "up" && count(functions.length, "function")),
          button("Check again", () => report.refresh(), { symbol: "retry" }),
        ),
        error && notice("bad", sentence(error.message)),
        left_out.map((reason) => notice("warn", sentence(reason))),
        instructions && h("pre", instructions),
        functions.length > 0 && table(["Function", "Description"], functions.map(row)),
      ),
  });
  return [h("h3", "Server"), report];
}

const tools = {
  more: server,
  describe: ({ kind, approval, approval_when, background, repeatable, description, url, agent, domain }) => ({
    marks: [
      badge(kind),
      approval && badge("needs approval", "warn"),
      approval_when && badge("may need approval", "warn"),
      background && badge("background"),
      repeatable && badge("repeatable", "good"),
    ],
    text: description,
    meta: [url, agent && `agent ${agent}`, domain && `domain ${domain}`],
  }),
};

const providers = {
  describe: ({ api, cloud, base_url, credentials = [] }) => ({
    marks: [badge(api), cloud && badge(cloud.kind)],
    text: base_url,
    meta: [count(credentials.length, "sealed credential")],
  }),
};

const connections = {
  describe: ({ kind, agent, hook, credentials = [] }) => ({
    marks: badge(kind),
    text: `Answered by the agent ${agent ?? "default"}.`,
    meta: [hook, count(credentials.length, "sealed credential")],
  }),
};

function timing({ cron, timezone, every_seconds, at }) {
  if (cron) return [h("code", cron), ` ${timezone ?? "UTC"}`];
  return every_seconds ? `every ${duration(every_seconds * 1000)}` : `once, ${new Date(at).toLocaleString()}`;
}

function firings({ name }, signal) {
  const row = ({ due_at, created_at, status: state, outcome, error, conversation, channel }) => [
    ago(due_at ?? created_at),
    status(outcome ?? state),
    error?.message ??
      (conversation && h("a", { href: conversationHref(conversation, channel) }, conversation)),
  ];
  const history = live({
    signal,
    every: POLL_MILLISECONDS,
    load: (signal) => get(`schedules/${encode(name)}/history`, { limit: FIRINGS }, signal),
    draw: ({ items }) =>
      items.length
        ? table(["Due", "Outcome", "Where"], items.map(row))
        : h("p.muted", "It has not fired yet."),
  });
  return [h("h3", "Latest firings"), history];
}

const schedules = {
  more: firings,
  describe(schedule) {
    const { name, status: state, set_by_agent, text, script, next_at, conversation, channel } = schedule;
    const trigger = () =>
      post(`schedules/${encode(name)}/trigger`).then(() => toast(`${name} was triggered.`));
    return {
      marks: [status(state), script && badge("script"), set_by_agent && badge("set by an agent")],
      text,
      meta: [
        timing(schedule),
        next_at && ["next ", ago(next_at)],
        conversation && h("a", { href: conversationHref(conversation, channel) }, conversation),
      ],
      actions: state !== "parked" && button("Run now", trigger, { symbol: "play" }),
    };
  },
};

/** The kinds that show more than their status, in the order of the menu. */
const VIEWS = { agents, tools, providers, schedules, connections };

const plain = {
  describe: ({ status: state, error }) => ({
    marks: typeof state === "string" && status(state),
    text: error?.message,
    meta: [],
  }),
};

/** Returns a page for each of the gateway's kinds of resource that has many, by the kind's name. */
export function resourcePages(kinds) {
  const order = [...new Set([...Object.keys(VIEWS), ...kinds.map(({ name }) => name)])];
  const named = kinds.filter((kind) => kind.is_named).toSorted((a, b) => order.indexOf(a.name) - order.indexOf(b.name));
  return Object.fromEntries(
    named.map((kind) => [kind.name, catalogue(kind, Object.hasOwn(VIEWS, kind.name) ? VIEWS[kind.name] : plain)]),
  );
}
