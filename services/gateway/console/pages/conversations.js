// The list of conversations, beside the one that is open.

import { list } from "../api.js";
import { fill, h, reconcile } from "../shared/dom.js";
import { ago } from "../format.js";
import { icon } from "../shared/icons.js";
import { conversationHref, route } from "../routes.js";
import { session } from "../session.js";
import { badge, button, empty, field, live } from "../widgets.js";
import { chat } from "./chat.js";
import { newConversationId } from "./composer.js";

const PAGE = 50;
const TYPING_MILLISECONDS = 250;
const POLL_MILLISECONDS = 5000;
const STATUSES = ["queued", "running", "waiting", "succeeded", "failed", "cancelled"];

function marks({ channel, waiting_for, paused, uncertain_calls, context_exhausted, parent, forked_from }) {
  return [
    channel && badge(channel),
    parent && badge("task"),
    forked_from && badge("fork"),
    waiting_for.some(({ kind }) => kind === "approval") && badge("needs approval", "warn"),
    waiting_for.some(({ kind }) => kind === "review") && badge("needs review", "warn"),
    waiting_for.some(({ kind }) => kind === "question") && badge("awaits answer"),
    waiting_for.some(({ kind }) => kind === "account") && badge("needs account", "warn"),
    waiting_for.some(({ kind }) => kind === "worker") && badge("needs worker", "warn"),
    waiting_for.some(({ kind }) => kind === "signal") && badge("awaits signal"),
    waiting_for.some(({ kind }) => kind === "sleep") && badge("sleeping"),
    (paused || waiting_for.some(({ kind }) => kind === "resume")) && badge(paused ? "taken over" : "paused", "warn"),
    uncertain_calls.length > 0 && badge("uncertain call", "warn"),
    context_exhausted && badge("context full", "bad"),
  ];
}

function item(conversation) {
  const { id, channel, title, active_at, excerpt, principal } = conversation;
  return h(
    "a.conversation",
    { href: conversationHref(id, channel) },
    h(".line", h("b", { dir: "auto" }, title || id), ago(active_at)),
    h(".line", h("small", excerpt ?? principal?.user ?? id), marks(conversation)),
  );
}

function moveFocus(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || event.target.closest(".filters")) return;
  event.preventDefault();
  const stops = [...event.currentTarget.querySelectorAll(".search input, a.conversation")];
  stops[stops.indexOf(document.activeElement) + step]?.focus();
}

/** Each control has the name of the list's parameter. */
function filterForm(oninput) {
  const input = (name, type = "text") => h("input", { name, type, spellcheck: "false" });
  const statuses = STATUSES.map((name) => h("option", name));
  return h(
    "form.filters",
    { hidden: true, oninput, onsubmit: (event) => event.preventDefault() },
    field("User", input("user")),
    !session.tenant && field("Tenant", input("tenant")),
    field("Agent", input("agent")),
    field("Status", h("select", { name: "status" }, h("option", { value: "" }, "any"), statuses)),
    field("Active since", input("since", "date")),
    field("Active before", input("until", "date")),
  );
}

export function conversations(signal) {
  let typing;
  let open;
  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(found.refresh, TYPING_MILLISECONDS);
  };
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search conversations",
    oninput,
  });
  const filters = filterForm(oninput);
  function toggleFilters() {
    filters.hidden = !filters.hidden;
    filtering.ariaExpanded = !filters.hidden;
    // A filter that nobody can see must hide nothing.
    filters.reset();
    found.refresh();
  }
  const filtering = button("", toggleFilters, { symbol: "filter", title: "Filters" });
  filtering.ariaExpanded = false;
  const more = button("Show more", () => found.more(), { kind: "quiet" });
  const links = h("nav", { "aria-label": "Conversations" });
  const listing = h(".listing", links, more);
  const markOpen = () => {
    const [id, channel] = route().rest.toReversed();
    for (const link of links.children)
      link.ariaCurrent = id && link.hash === conversationHref(id, channel) ? "page" : null;
  };
  let last;
  const found = live({
    signal,
    every: POLL_MILLISECONDS,
    async load(signal, pages) {
      const words = search.value.trim();
      const query = { ...Object.fromEntries(new FormData(filters)), search: words };
      const asked = JSON.stringify([query, pages]);
      // A search that the index cannot answer reads every conversation, so none is repeated unasked.
      if (words && last?.asked === asked) return last;
      const page = await list("conversations", query, pages * PAGE, signal);
      last = { asked, words, isNarrowed: Object.values(query).some(Boolean), ...page };
      return last;
    },
    draw({ items, next, words, isNarrowed }) {
      reconcile(links, items, { key: ({ id, channel }) => `${channel}/${id}`, draw: item });
      markOpen();
      more.hidden = !next;
      if (items.length) return listing;
      const matching = words ? `No conversation here holds “${words}”.` : "No conversation passes these filters.";
      return isNarrowed
        ? empty("search", "Nothing found", matching)
        : empty(
            "conversations",
            "No conversations yet",
            "Those from the API and from every channel show here.",
          );
    },
  });
  const start = () => (location.hash = conversationHref(newConversationId()));
  const pane = h(".pane");
  const node = h(
    ".split",
    h(
      "section.list",
      { onkeydown: moveFocus },
      h(
        "header",
        h("label.search", icon("search"), search, h("kbd", "/")),
        filtering,
        button("", start, { symbol: "plus", title: "New conversation" }),
      ),
      filters,
      found,
    ),
    pane,
  );
  function moved() {
    const [id, channel] = route().rest.toReversed();
    open?.abort();
    open = new AbortController();
    node.classList.toggle("is-open", Boolean(id));
    fill(pane, chat(id ?? newConversationId(), channel, found.refresh, AbortSignal.any([signal, open.signal])));
    markOpen();
  }
  const onkeydown = (event) => {
    if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
    event.preventDefault();
    search.focus();
  };
  addEventListener("keydown", onkeydown, { signal });
  moved();
  return Object.assign(node, { moved });
}
