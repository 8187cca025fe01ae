// What the project's model calls have used and cost, in groups.

import { list } from "../api.js";
import { h } from "../shared/dom.js";
import { capitalised, number } from "../format.js";
import { plain } from "../shared/json.js";
import { button, empty, facts, field, live, page, table } from "../widgets.js";

const PAGE = 100;
const POLL_MILLISECONDS = 5000;
const GROUPS = ["model", "agent", "tenant", "user", "day"];
const COUNTS = {
  Input: "input_tokens",
  Cached: "cached_input_tokens",
  Output: "output_tokens",
  Unpriced: "unpriced_tokens",
};
const DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumFractionDigits: 6 });

function figures(group) {
  const counts = Object.entries(COUNTS).map(([heading, name]) => [heading, number(plain(group[name]))]);
  return { ...Object.fromEntries(counts), Cost: DOLLARS.format(plain(group.cost_usd)) };
}

function draw({ keys, total, items, next }, more) {
  if (!total) return empty("usage", "No usage in these days", "A model call shows here within seconds.");
  const row = (group) => [
    ...keys.map((key) => (group[key] === null ? h("small", "none") : h("bdi", group[key]))),
    ...Object.values(figures(group)),
  ];
  const headings = [...keys.map(capitalised), ...Object.keys(figures(total))];
  return h(
    ".stack",
    facts(figures(total)),
    h(".card", table(headings, items.map(row))),
    next && button("Show more", more),
  );
}

export function usage(signal) {
  const today = new Date().toISOString().slice(0, 10);
  const onchange = () => found.refresh();
  const group = h(
    "select",
    { onchange },
    GROUPS.map((name) => h("option", name)),
  );
  const from = h("input", { type: "date", value: `${today.slice(0, 8)}01`, onchange });
  const to = h("input", { type: "date", onchange });
  const found = live({
    signal,
    every: POLL_MILLISECONDS,
    async load(signal, pages) {
      // The same id under two tenants is two people.
      const keys = group.value === "user" ? ["user", "tenant"] : [group.value];
      const days = { from: from.value, to: to.value };
      const [all, groups] = await Promise.all([
        list("usage", days, 1, signal),
        list("usage", { ...days, group_by: keys.join(",") }, pages * PAGE, signal),
      ]);
      return { keys, total: all.items[0], ...groups };
    },
    draw: (data) => draw(data, () => found.more()),
  });
  const controls = h(".actions.opener", field("Group by", group), field("From", from), field("To", to));
  return page("Usage", "Tokens and their cost, by days in UTC. Removed conversations count too.", controls, found);
}
