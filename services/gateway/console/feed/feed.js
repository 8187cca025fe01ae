// A stream's rows: read from the end, followed through any outage, and paged backwards.

import { events, get } from "../api.js";
import { fill, h, reconcile, sleep } from "../shared/dom.js";
import { encode } from "../routes.js";
import { button, notice, sentence, skeleton } from "../widgets.js";
import { markdown } from "./markdown.js";
import { ROWS } from "./rows.js";
import { timeline } from "./timeline.js";

const PAGE_EVENTS = 200;
const MOST_FIRST_PAGES = 10;
const MOST_PAGES_TO_A_LINK = 50;
const NEAR_PIXELS = 60;
const FIRST_PAUSE = 250;
const LONGEST_PAUSE = 4000;

/** A turn begins with a message, or with a background call's result. */
const beginsTurn = ({ kind }) => kind === "message" || kind === "result";

/** A turn's progress and its end come with its message, which a long turn leaves on an earlier page. */
function lacksLastMessage(rows, start) {
  const turns = rows.findLast(({ kind }) => kind === "reply")?.turns ?? [];
  return !rows.some(beginsTurn) || turns.some((turn) => Number(turn) < start);
}

/** Dispatches `change` whenever its rows do. Its detail says whether that is news, or only the past being read. */
export class Feed extends EventTarget {
  rows = new Map();
  /** The live text of open replies, by their offsets. */
  overlays = new Map();
  /** The rows are as of this offset. */
  head = null;
  #earlier = null;
  #ordered = [];
  #versions = 0;
  #timelines = new Map();
  #connection = new AbortController();
  #showsRoutine = false;
  #isAtEnd = true;
  #scrolledTo = 0;

  #list = h(".rows", { role: "log", onclick: (event) => this.#clicked(event) });
  #placeholder = h(".placeholder", skeleton());
  #problem = h(".connection");
  #more = button("Show earlier", () => this.#readEarlier(), { kind: "quiet" });
  #column = h(".column", this.#more, this.#placeholder, this.#list);
  #scroller = h(
    ".scroller",
    { tabindex: 0, "aria-label": "Events", onscroll: () => this.#scrolled() },
    this.#column,
  );
  node = h(".feed", this.#problem, this.#scroller);
  toggle = button("Events", () => this.#toggleRoutine(), {
    kind: "quiet",
    symbol: "streams",
    title: "Show every event",
  });

  /** It opens at `linkedTurn` if that is given, and otherwise at its end. */
  constructor({ segments, conversation, linkedTurn, signal, whenEmpty }) {
    super();
    Object.assign(this, {
      segments: segments.filter(Boolean),
      path: encode(...segments),
      conversation,
      linkedTurn,
      signal,
      whenEmpty,
    });
    [this.#more.hidden, this.toggle.ariaPressed] = [true, false];
    const resizes = new ResizeObserver(() => this.#isAtEnd && this.scrollToEnd());
    resizes.observe(this.#column);
    resizes.observe(this.#scroller);
    signal.addEventListener("abort", () => resizes.disconnect());
    // A browser has only six connections to a gateway, so a hidden tab gives its own back.
    document.addEventListener("visibilitychange", () => this.#follow(), { signal });
    this.#follow();
  }

  /** The id of the turn that is being answered, or else of the next. */
  runningTurn() {
    const open = this.#ordered.filter((row) => row.is_open && row.call?.status !== "uncertain" && !row.call?.background);
    const work = open.find((row) => row.kind === "reply" || row.call?.status === "waiting");
    return (work?.call ?? work)?.turns[0] ?? open.find(beginsTurn)?.turn.id;
  }

  agent() {
    return this.#ordered.findLast((row) => row.agent)?.agent;
  }

  scrollToEnd() {
    this.#isAtEnd = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  /** It outlives its row, so that a timeline stays open when its turn ends. */
  timelineSlot(turn) {
    if (!this.#timelines.has(turn)) this.#timelines.set(turn, h("div"));
    return this.#timelines.get(turn);
  }

  hasTimeline(turn) {
    return this.timelineSlot(turn).hasChildNodes();
  }

  toggleTimeline(turn) {
    fill(this.timelineSlot(turn), !this.hasTimeline(turn) && timeline(this, turn));
    return this.hasTimeline(turn);
  }

  async #follow() {
    this.#connection.abort();
    this.#connection = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#connection.signal]);
    for (let pause = FIRST_PAUSE; !signal.aborted; pause = Math.min(2 * pause, LONGEST_PAUSE)) {
      try {
        if (this.head === null) await this.#readEnd(signal);
        if (document.hidden) return;
        const query = { after: this.head, open_from: this.#ordered.find((row) => row.is_open)?.offset };
        for await (const { name, id, data } of events(`feed/${this.path}`, query, signal)) {
          pause = FIRST_PAUSE;
          if (name === "open") fill(this.#problem);
          if (name === "rows") this.#receive(Number(id), data);
          if (name === "overlay") this.#overlay(data);
          if (name === "removed") this.head = null;
        }
      } catch (problem) {
        if (signal.aborted) return;
        const isRefused = problem.status >= 400 && problem.status < 500;
        if (isRefused && this.head === null)
          return fill(this.#placeholder, notice("bad", sentence(problem.message)));
        // After a restore, the stream may be shorter than what was read of it.
        if (isRefused) this.head = null;
        fill(
          this.#problem,
          notice(
            "warn",
            `${problem.code ? sentence(problem.message) : "The connection was lost."} Reconnecting…`,
          ),
        );
      }
      await sleep(pause, signal);
    }
  }

  async #readEnd(signal) {
    const read = (cursor) => get(`feed/${this.path}`, { limit: PAGE_EVENTS, cursor }, signal);
    let { items, next, head } = await read();
    for (let pages = 1; this.conversation && next; pages += 1) {
      const seeksLink = this.linkedTurn && Number(this.linkedTurn) <= Number(next) && pages < MOST_PAGES_TO_A_LINK;
      if (!seeksLink && (pages >= MOST_FIRST_PAGES || !lacksLastMessage(items, Number(next)))) break;
      const earlier = await read(next);
      [items, next] = [[...earlier.items, ...items], earlier.next];
    }
    signal.throwIfAborted();
    for (const map of [this.rows, this.overlays, this.#timelines]) map.clear();
    [this.head, this.#earlier] = [head, next];
    this.#add(items, false);
    const linked = this.#list.querySelector(".is-linked");
    linked?.scrollIntoView({ block: "center" });
    if (linked) this.#isAtEnd = this.#isNearEnd();
  }

  async #readEarlier() {
    // Following pauses, so that no correction of these rows can pass before they are here.
    this.#connection.abort();
    try {
      const { items, next } = await get(
        `feed/${this.path}`,
        { limit: PAGE_EVENTS, cursor: this.#earlier },
        this.signal,
      );
      const fromEnd = this.#scroller.scrollHeight - this.#scroller.scrollTop;
      this.#earlier = next;
      this.#add(items, false);
      this.#scroller.scrollTop = this.#scroller.scrollHeight - fromEnd;
    } finally {
      this.#follow();
    }
  }

  #receive(head, rows) {
    this.head = head;
    this.#isAtEnd ||= this.#isNearEnd();
    this.#add(rows, true);
  }

  #add(rows, isNews) {
    for (const row of rows) {
      this.rows.set(`${row.offset}.${row.rank}`, { ...row, version: ++this.#versions });
      if (row.kind === "reply" && !row.streaming) this.overlays.delete(row.offset);
    }
    this.#ordered = [...this.rows.values()].sort((a, b) => a.offset - b.offset || a.rank - b.rank);
    this.#draw();
    this.dispatchEvent(new CustomEvent("change", { detail: isNews }));
  }

  #overlay({ offset, attempt, kept, markdown: added }) {
    const before = this.overlays.get(offset)?.blocks ?? [];
    this.overlays.set(offset, { attempt, blocks: [...before.slice(0, kept), ...added] });
    const node = this.#list.querySelector(`[data-reply="${offset}"]`);
    if (!node) return;
    this.#isAtEnd ||= this.#isNearEnd();
    while (node.childNodes.length > kept) node.lastChild.remove();
    for (const block of added) node.append(markdown(block));
  }

  #visible() {
    const shown = [];
    for (const row of this.#ordered) {
      const last = shown.at(-1);
      if (row.kind === "events" && row.is_routine && !this.#showsRoutine) continue;
      if (row.kind === "reply" && !row.is_open && !row.markdown.length) continue;
      // The guards' own calls say as much.
      if (row.kind === "ruling" && row.verdict === "allowed") continue;
      if (row.kind === "events" && last?.type === row.type && last.offset + last.count === row.offset) {
        // A run goes on across pages and connections.
        shown[shown.length - 1] = { ...last, count: last.count + row.count };
      } else if (row.kind === "ended" && last?.kind === "ended" && last.offset === row.offset) {
        // Turns that were answered together share their end.
        shown[shown.length - 1] = row;
      } else {
        shown.push(row);
      }
    }
    const turn = this.#ordered.find((row) => beginsTurn(row) && row.is_open)?.turn;
    if (!turn) return shown;
    const version = JSON.stringify([turn.status, turn.waiting_for]);
    return [...shown, { kind: "progress", offset: turn.id, rank: "progress", version, turn }];
  }

  #draw() {
    reconcile(this.#list, this.#visible(), {
      key: ({ offset, rank }) => `${offset}.${rank}`,
      version: ({ version, count }) => `${version}.${count}`,
      draw: (row) => ROWS[row.kind](row, this),
    });
    fill(this.#placeholder, !this.rows.size && this.whenEmpty);
    this.#more.hidden = !this.#earlier;
  }

  #toggleRoutine() {
    this.toggle.ariaPressed = this.#showsRoutine = !this.#showsRoutine;
    this.#draw();
  }

  /** What a person unfolds must stay where it is, unless it is the last row. */
  #clicked({ target }) {
    if (target.closest("summary, [aria-expanded]")) this.#isAtEnd = this.#list.lastChild.contains(target);
  }

  #isNearEnd() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    return scrollHeight - scrollTop - clientHeight < NEAR_PIXELS;
  }

  #scrolled() {
    const { scrollTop } = this.#scroller;
    // Only scrolling up leaves the end. Rows that grow do not.
    this.#isAtEnd = this.#isNearEnd() || (this.#isAtEnd && scrollTop >= this.#scrolledTo);
    this.#scrolledTo = scrollTop;
    if (scrollTop < NEAR_PIXELS && !this.#isAtEnd && this.#earlier) this.#more.click();
  }
}
