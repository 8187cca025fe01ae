// One conversation on the screen: its messages, what it waits for, and the box to write in.

import { fill, h, reconcile } from "../console/shared/dom.js";
import { acceptFiles } from "../console/shared/files.js";
import { icon } from "../console/shared/icons.js";
import { isTransient } from "./client.js";
import { Composer } from "./composer.js";
import { button, iconButton, notice } from "./controls.js";
import { Conversation } from "./conversation.js";
import { authorOf, drawBlock, MESSAGE_ROWS, messageRows } from "./messages.js";
import { Outbox } from "./outbox.js";
import { PROMPT_ROWS, promptRows } from "./prompts.js";
import { stored } from "./storage.js";

const NEAR_END_PIXELS = 48;
/** A screen reader reads what is added to its live region, so only the latest additions need to stay. */
const MOST_ANNOUNCEMENTS = 5;

export class Thread {
  #isAtEnd = true;
  #scrolledTo = 0;
  #isDrawDue = false;
  #announced = new Set();
  #onMessage;
  #list = h(".rows");
  #prompts = h(".rows.prompts");
  #placeholder = h(".placeholder");
  #connection = h(".connection", { role: "status" });
  #problem = h(".problem");
  #announcer = h(".unseen", { "aria-live": "polite" });
  #earlier;
  #toEnd;
  #scroller;

  /** `owner` names the token's user in storage. `onMessage` is called once for each new message that is complete. */
  constructor({ client, id, owner, texts, takesFiles, signal, onMessage }) {
    Object.assign(this, { texts, takesFiles, signal, conversation: new Conversation(client, id, signal) });
    this.outbox = new Outbox(this.conversation, stored(owner, id, "outbox"));
    this.composer = new Composer(this, stored(owner, id, "draft"));
    this.#onMessage = onMessage;
    this.#earlier = button(
      texts.get("earlier"),
      this.reporting(() => this.#readEarlier()),
      { kind: "link" },
    );
    this.#toEnd = button("", () => this.#scrollToEnd(), {
      kind: "to-end",
      symbol: "down",
      title: texts.get("latest"),
    });
    const column = h(".column", this.#earlier, this.#placeholder, this.#list, this.#prompts);
    // The log itself is silent, because a screen reader would read a streaming reply again with each word.
    const log = {
      part: "log",
      role: "log",
      "aria-live": "off",
      "aria-label": texts.get("messages"),
      tabindex: 0,
    };
    this.#scroller = h(".scroller", { ...log, onscroll: () => this.#scrolled() }, column);
    this.node = h(
      ".thread",
      h(".log", this.#connection, this.#scroller, this.#toEnd),
      h("footer", this.#problem, this.composer.node),
      h(".drop-hint", icon("attach"), texts.get("drop")),
      this.#announcer,
    );
    if (takesFiles) acceptFiles(this.node, (files) => this.composer.attach(files));

    const resizes = new ResizeObserver(() => this.#isAtEnd && this.#scrollToEnd());
    for (const box of [column, this.#scroller]) resizes.observe(box);
    signal.addEventListener("abort", () => resizes.disconnect());
    for (const source of [this.conversation, this.outbox])
      source.addEventListener("change", () => this.#drawSoon());
    this.conversation.addEventListener("delta", ({ detail }) => this.#grow(detail));
    this.conversation.addEventListener("message", ({ detail }) => this.#arrived(detail));
    this.#toEnd.hidden = true;
    this.#draw();
    this.conversation.follow();
  }

  send(message) {
    this.report(null);
    this.keepFocus();
    this.outbox.send(message);
    this.#scrollToEnd();
  }

  /** Shows a problem above the box, or clears it. */
  report(text) {
    fill(
      this.#problem,
      text &&
        notice(
          "bad",
          "warning",
          text,
          iconButton("close", this.texts.get("close"), () => this.report(null)),
        ),
    );
  }

  /** Wraps an action, so that the user is told if it fails. */
  reporting(action) {
    return async () => {
      this.report(null);
      await action().catch((problem) => this.report(this.texts.ofProblem(problem)));
    };
  }

  /** Moves the focus off a control that is about to go. On a phone it avoids the box, which would raise the keyboard. */
  keepFocus() {
    if (matchMedia("(pointer: coarse)").matches) this.#scroller.focus({ preventScroll: true });
    else this.composer.focus();
  }

  announce(text) {
    this.#announcer.append(h("p", text));
    if (this.#announcer.childElementCount > MOST_ANNOUNCEMENTS) this.#announcer.firstChild.remove();
  }

  #arrived(message) {
    const { id, role, text, markdown, call, files, is_open } = message;
    if (is_open || this.#announced.has(id)) return;
    this.#announced.add(id);
    this.#onMessage(message);
    const words = markdown?.map((node) => h("p", drawBlock(node, this.texts)).textContent).join(" ") ?? text;
    const parts = [
      words,
      call && this.texts.label("tool", call.tool),
      ...(files ?? []).map(({ name }) => name),
    ];
    const said = parts.filter(Boolean).join(". ");
    if (role !== "user" && said) this.announce(`${authorOf(message, this.texts)}: ${said}`);
  }

  /** Only the blocks that have changed are drawn again, so a selection in the others survives. */
  #grow({ message, kept }) {
    const bubble = this.#list.querySelector(`[data-message="${CSS.escape(message.id)}"]`);
    if (!bubble) return;
    while (bubble.childNodes.length > kept) bubble.lastChild.remove();
    bubble.append(
      ...message.markdown.slice(bubble.childNodes.length).map((node) => drawBlock(node, this.texts)),
    );
  }

  /** Events come in bursts, and what one of them begins the next may end, so they are drawn together. */
  #drawSoon() {
    if (this.#isDrawDue) return;
    this.#isDrawDue = true;
    requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    this.#isDrawDue = false;
    const { conversation, texts } = this;
    const show = (parent, rows, kinds) =>
      reconcile(parent, rows, {
        key: ({ key }) => key,
        version: (row) => row.version,
        draw: (row) => kinds[row.kind](row, this),
      });
    const [rows, prompts] = [conversation.isLoaded ? messageRows(this) : [], promptRows(this)];
    show(this.#list, rows, MESSAGE_ROWS);
    show(this.#prompts, prompts, PROMPT_ROWS);
    for (const [index, row] of prompts.entries()) {
      const node = this.#prompts.children[index];
      node.update?.(row);
      // A form is only hidden while its answer is on its way, so that a refused answer can be corrected.
      node.hidden = row.kind === "question" && this.outbox.isAnswering(row.wait.id);
    }
    const greeting = () =>
      h(
        ".greeting",
        { part: "greeting" },
        icon("conversations"),
        h("p", { dir: "auto" }, texts.get("greeting")),
      );
    const loading = () => !conversation.problem && h("p.loading", texts.get("loading"));
    fill(this.#placeholder, !rows.length && (conversation.isLoaded ? greeting() : loading()));
    this.#earlier.hidden = !conversation.earlier;
    this.#drawConnection();
    this.composer.update();
  }

  #drawConnection() {
    const { conversation, texts } = this;
    const draw = (problem) =>
      isTransient(problem)
        ? h("p.pill", { part: "notice" }, texts.get("reconnecting"))
        : notice(
            "bad",
            "warning",
            texts.ofProblem(problem),
            button(texts.get("retry"), () => void conversation.follow()),
          );
    const version = (problem) => isTransient(problem) || problem.code;
    reconcile(this.#connection, conversation.problem ? [conversation.problem] : [], {
      key: () => 0,
      version,
      draw,
    });
  }

  async #readEarlier() {
    await this.conversation.readEarlier();
    const fromEnd = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    this.#isAtEnd = false;
    this.#draw();
    this.#scroller.scrollTop = this.#scroller.scrollHeight - fromEnd;
    if (this.#earlier.hidden) this.#scroller.focus({ preventScroll: true });
  }

  #scrollToEnd() {
    this.#isAtEnd = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    // Only scrolling up leaves the end. Rows that grow do not.
    this.#isAtEnd =
      scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS ||
      (this.#isAtEnd && scrollTop >= this.#scrolledTo);
    [this.#scrolledTo, this.#toEnd.hidden] = [scrollTop, this.#isAtEnd];
  }
}
