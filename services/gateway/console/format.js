// Times, counts and JSON, as people read them.

import { h } from "./shared/dom.js";
import { jsonText } from "./shared/json.js";

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
];
/** Colouring more than this would take longer than reading it is worth. */
const COLOURED_CHARACTERS = 200_000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
const DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumSignificantDigits: 3 });

/** Says how many tokens were used, and what they cost if a price is known. */
export function tokens({ input_tokens, output_tokens, estimated, cost_usd }) {
  const used = `${estimated ? "about " : ""}${count(input_tokens + output_tokens, "token")}`;
  return cost_usd === undefined ? used : `${used}, ${DOLLARS.format(cost_usd.rawJSON ?? cost_usd)}`;
}

/** With the microseconds that `Date` drops. */
export const milliseconds = (time) =>
  Date.parse(time) + Number(time.match(/\.\d{3}(\d{3})/)?.[1] ?? 0) / 1000;

export function duration(span) {
  if (span < 999.5) return `${span < 10 ? +Math.max(span, 0).toFixed(1) : Math.round(span)} ms`;
  const [unit, seconds] = UNITS.find(([, seconds]) => span >= seconds * 1000) ?? ["s", 1];
  return `${+(span / seconds / 1000).toFixed(1)} ${unit}`;
}

export const between = (from, to) => duration(milliseconds(to) - milliseconds(from));

function relative(time) {
  const ahead = (Date.parse(time) - Date.now()) / 1000;
  const [unit, seconds] = UNITS.find(([, seconds]) => Math.abs(ahead) >= seconds) ?? [];
  if (!unit) return ahead > 2 ? "within a minute" : "just now";
  const span = `${Math.round(Math.abs(ahead) / seconds)} ${unit}`;
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

export const ago = (time) =>
  h("time.relative", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));

export const clock = (time) =>
  h("time", { datetime: time, title: time }, new Date(time).toLocaleTimeString([], { hour12: false }));

setInterval(() => {
  for (const time of document.querySelectorAll("time.relative")) time.textContent = relative(time.dateTime);
}, 20_000);

export function json(value) {
  const text = jsonText(value, 2);
  const kind = (token) => (token.endsWith(":") ? "key" : token.startsWith('"') ? "string" : "literal");
  const parts = text.length > COLOURED_CHARACTERS ? [text] : text.split(JSON_TOKEN);
  return h(
    "pre.json",
    { tabindex: 0 },
    parts.map((part, index) => (index % 2 ? h(`span.${kind(part)}`, part) : part)),
  );
}

export const capitalised = (name) => name[0].toUpperCase() + name.slice(1);
