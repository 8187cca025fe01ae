// Everything that waits for a person, each with its action.

import { call, conversationApi, list, post } from "../api.js";
import { fill, h, reconcile } from "../shared/dom.js";
import { approvalReason, guardNote, reviewOf, verdictForm } from "../feed/approvals.js";
import { resolutionForm } from "../feed/calls.js";
import { ago, json } from "../format.js";
import { conversationHref, encode, href, segmentsOf, streamHref } from "../routes.js";
import { may, session } from "../session.js";
import { parse } from "../shared/json.js";
import { badge, button, empty, field, live, notice, page, toast } from "../widgets.js";

const POLL_MILLISECONDS = 5000;
const SHOWN = 100;
const STOPS = {
  failure: ["crash loop", "It failed on this stream, and tries again with growing pauses."],
  resume: ["runaway", "It kept appending with no outside input, and was paused."],
  newer_build: ["needs upgrade", "A newer build wrote to this stream. Finish the upgrade."],
};

const within = ({ conversation, channel }) =>
  h("a", { href: conversationHref(conversation, channel) }, conversation);
const actions = (...buttons) => h(".actions", buttons);
const isHeld = ({ paused, waiting_for }) => paused || waiting_for.some(({ kind }) => kind === "resume");

const card = (mark, title, meta, ...body) =>
  h(
    "article.card.item",
    h("header", h("h2", title), mark),
    h(
      "p.meta",
      meta.map((part) => part && h("span", part)),
    ),
    body,
  );

/** What parks a schedule is in its definition, so the same one would be refused. */
function correctionForm({ name, revision, created_at, status, next_at, error, set_by_agent, ...kept }, act) {
  const text = h("textarea", { rows: 8, spellcheck: "false" }, JSON.stringify(kept, null, 2));
  const declare = act(() => call("PUT", `schedules/${encode(name)}`, { body: parse(text.value) }));
  return [field("Definition", text), actions(button("Declare", declare, { kind: "primary" }))];
}

/** `act` wraps a card's action, so that the list is read again after it. */
const SOURCES = [
  {
    path: "approvals",
    query: { status: "pending" },
    key: ({ id }) => id,
    draw: (approval, act) =>
      card(
        badge(reviewOf(approval) ? "needs review" : "needs approval", "warn"),
        reviewOf(approval)?.[0] ?? h("code", approval.tool),
        [
          within(approval),
          approval.principal?.user,
          ago(approval.created_at),
          ["expires ", ago(approval.expires_at)],
        ],
        verdictForm(
          approval.id,
          approval,
          [guardNote(approval), h("p.muted", approvalReason(approval, approval))],
          act(() => {}),
        ),
      ),
  },
  {
    path: "calls",
    query: { status: "uncertain" },
    key: ({ channel, conversation, id }) => [channel, conversation, id],
    draw: (call, act) =>
      card(
        badge("uncertain", "warn"),
        h("code", call.tool),
        [within(call), call.principal?.user, ago(call.created_at)],
        json(call.arguments),
        h(
          "p.muted",
          `Nobody knows whether it happened: ${call.error?.message}. Look in the receiver's records.`,
        ),
        resolutionForm(
          conversationApi(call.conversation, call.channel),
          call.id,
          act(() => {}),
        ),
      ),
  },
  {
    path: "stopped",
    key: ({ path, processor }) => [path, processor],
    draw: ({ path, processor, waiting_for, until, reason }, act) => {
      const [name, meaning] = STOPS[waiting_for] ?? STOPS.failure;
      const resume = act(() =>
        post(`stopped/${encode(...segmentsOf(path))}`).then(() => toast("It is being tried again.")),
      );
      return card(
        badge(name, "bad"),
        h("a", { href: streamHref(path) }, path),
        [`processor ${processor}`, until && ["next try ", ago(until)]],
        reason && h("pre", reason),
        h("p.muted", meaning),
        waiting_for !== "newer_build" &&
          actions(button(waiting_for === "resume" ? "Resume" : "Try now", resume, { kind: "primary" })),
      );
    },
  },
  {
    path: "conversations",
    isScanned: true,
    wants: (found) => isHeld(found) || found.context_exhausted,
    key: ({ channel, id }) => [channel, id],
    draw: (found, act) => {
      const conversation = conversationApi(found.id, found.channel);
      const held = found.paused
        ? "A person has taken over, so the agent is paused."
        : "Its turn has made as many model calls as it may without a person.";
      return card(
        isHeld(found) ? badge(found.paused ? "taken over" : "paused", "warn") : badge("context full", "bad"),
        h("a", { href: conversationHref(found.id, found.channel) }, found.title || found.id),
        [found.id, ago(found.active_at)],
        h("p.muted", isHeld(found) ? held : "Its history does not fit the model."),
        actions(
          isHeld(found) &&
            button(
              found.paused ? "Hand back" : "Resume",
              act(() => conversation.post("/resume")),
              { kind: "primary" },
            ),
          found.context_exhausted &&
            button(
              "Try recovery again",
              act(() => conversation.delete("/context-exhausted")),
            ),
        ),
      );
    },
  },
  {
    path: "schedules",
    isScanned: true,
    wants: ({ status }) => status === "parked",
    key: ({ name }) => name,
    draw: (schedule, act) =>
      card(
        badge("parked", "bad"),
        h("a", { href: href("schedules") }, schedule.name),
        ["schedule"],
        h("p.muted", `It cannot fire until it is corrected: ${schedule.error}`),
        may("admin") && correctionForm(schedule, act),
      ),
  },
  {
    path: "webhooks",
    scope: "admin",
    isScanned: true,
    wants: ({ status }) => status === "parked",
    key: ({ name }) => name,
    draw: ({ name, url, failure }, act) =>
      card(
        badge("parked", "bad"),
        name,
        ["webhook", url],
        h("p.muted", `It loses nothing while it waits. The last delivery failed: ${failure?.error.message}`),
        actions(
          button(
            "Resume",
            act(() => post(`webhooks/${encode(name)}/resume`)),
            { kind: "primary" },
          ),
        ),
      ),
  },
];

async function gather(sources, signal) {
  const problems = [];
  const read = async ({ path, query, wants = () => true, isScanned }) => {
    // One list that fails must not hide the others.
    const { items, next } = await list(path, query, SHOWN, signal).catch((problem) => {
      problems.push(problem);
      return { items: [] };
    });
    return {
      items: items.filter(wants).map((item) => ({ path, item })),
      hasMore: Boolean(next) && !isScanned,
    };
  };
  const isReadable = ({ path, scope = "operate" }) =>
    may(scope) && (!session.tenant || ["approvals", "calls", "conversations"].includes(path));
  const lists = await Promise.all(sources.filter(isReadable).map(read));
  if (problems.length === lists.length) throw problems[0];
  const counted = sources.filter(({ isScanned }) => !isScanned).map(({ path }) => path);
  const entries = lists.flatMap(({ items }) => items);
  dispatchEvent(
    new CustomEvent("waiting", { detail: entries.filter(({ path }) => counted.includes(path)).length }),
  );
  return { entries, hasMore: lists.some(({ hasMore }) => hasMore), problem: problems[0]?.message };
}

/** For the number beside the page's link. It leaves out what takes a scan to find, and the page reports failures. */
export const countWaiting = (signal) =>
  gather(
    SOURCES.filter(({ isScanned }) => !isScanned),
    signal,
  ).catch(() => {});

export function inbox(signal) {
  const [cards, rest] = [h(".stack"), h("div")];
  const all = h(".stack", cards, rest);
  const act = (action) => async () => {
    await action();
    await found.refresh();
  };
  const source = (entry) => SOURCES.find(({ path }) => path === entry.path);
  const found = live({
    signal,
    every: POLL_MILLISECONDS,
    load: (signal) => gather(SOURCES, signal),
    draw({ entries, hasMore, problem }) {
      reconcile(cards, entries, {
        key: (entry) => JSON.stringify([entry.path, source(entry).key(entry.item)]),
        draw: (entry) => source(entry).draw(entry.item, act),
      });
      fill(
        rest,
        problem && notice("bad", `Some may be missing: ${problem}`),
        hasMore && notice("warn", "More are waiting. They show as you answer these."),
      );
      return entries.length || problem
        ? all
        : empty("check", "Nothing needs you", "Approvals, reviews, uncertain calls and stopped streams show here.");
    },
  });
  return page("Inbox", "What waits for a person.", found);
}
