// The project's folders: searching one, the files that cannot be searched, and its skills.

import { get, list } from "../api.js";
import { fill, h } from "../shared/dom.js";
import { count, number } from "../format.js";
import { encode, href, route } from "../routes.js";
import { badge, button, empty, facts, live, notice, page, sentence, table } from "../widgets.js";

const PAGE = 100;
const POLL_MILLISECONDS = 5000;

const passage = ({ path, heading, page: pageNumber, excerpt }) =>
  h(
    "article.card.item.passage",
    h("p.meta", h("code", path), heading && h("bdi", heading), pageNumber && h("span", `page ${pageNumber}`)),
    h("p", { dir: "auto" }, excerpt),
  );

function searcher(folder, signal) {
  const results = h("div");
  const words = h("input", {
    type: "search",
    required: true,
    placeholder: "A question, or some words",
    "aria-label": "Search this folder",
  });
  function onsubmit(event) {
    event.preventDefault();
    const query = words.value;
    const draw = ({ items }) =>
      items.length
        ? h(".stack", items.map(passage))
        : empty("search", "Nothing found", `No passage matches “${query}”.`);
    fill(results, live({ signal, load: (signal) => get("search", { query, folder }, signal), draw }));
  }
  return [h("form.actions", { onsubmit }, words, h("button.button", "Search")), results];
}

function index({ current, files, passages, unreadable_files: total, unreadable }) {
  const state = current ? badge("up to date", "good") : badge("indexing", "busy");
  const rows = unreadable.map(({ path, reason }) => [h("code", path), sentence(reason)]);
  return h(
    ".stack",
    facts({ Index: state, "Files read": number(files), Passages: number(passages) }),
    total > 0 &&
      h(
        "article.card.domain.unreadable",
        h("header", h("h2", "Unreadable files"), badge(number(total), "warn")),
        table(["Path", "Why it cannot be searched"], rows),
        total > rows.length && h("small", `These are the first ${rows.length}.`),
      ),
  );
}

function skills({ skills: found, problems }) {
  // Most folders hold only documents.
  if (!found.length && !problems.length) return h("div");
  const rows = found.map(({ name, description, path }) => [h("b", name), description, h("code", path)]);
  return h(
    "article.card.domain.skills",
    h("header", h("h2", "Skills"), badge(number(found.length))),
    problems.map(({ path, reason }) => notice("warn", [h("code", path), `: ${reason}`])),
    rows.length > 0 && table(["Name", "Description", "Path"], rows),
  );
}

function folder(name, signal) {
  const part = (rest, draw) =>
    live({ signal, every: POLL_MILLISECONDS, load: (signal) => get(`folders/${encode(name)}/${rest}`, {}, signal), draw });
  return page(
    name,
    ["Search it as an agent would. ", h("a", { href: href("folders") }, "All folders")],
    h(".stack.folder", searcher(name, signal), part("index", index), part("skills", skills)),
  );
}

export function folders(signal) {
  if (route().rest.length) return folder(route().rest[0], signal);
  const row = ({ name, files }) =>
    h("a.entry", { href: href("folders", name) }, h("b.grows", name), h("small", count(files, "file")));
  const found = live({
    signal,
    every: POLL_MILLISECONDS,
    load: (signal, pages) => list("folders", {}, pages * PAGE, signal),
    draw: ({ items, next }) =>
      items.length
        ? h(".stack", h(".card.entries", items.map(row)), next && button("Show more", () => found.more()))
        : empty("folders", "No folders yet", "Try ", h("code", "everturn files put . docs --folder handbook")),
  });
  return page("Folders", "The documents and skills that agents can name, latest changed first.", found);
}
