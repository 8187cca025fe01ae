// The chat's frame: it learns whose token it has, and shows one conversation or the list of them.

import { fill, h, randomId } from "../console/shared/dom.js";
import { untilAnswered } from "./client.js";
import { button, iconButton, notice } from "./controls.js";
import { historyList } from "./history.js";
import { stored } from "./storage.js";
import { Thread } from "./thread.js";

const newConversationId = () => `web-${randomId(12)}`;

export class Panel {
  #options;
  /** Whose token it is. Stored values are kept under this, so that the next user of a tab never sees them. */
  #owner = null;
  /** Whether the token is for all of a user's conversations, and the page has not chosen one. */
  #mayChoose = false;
  #thread = null;
  #opened = new AbortController();
  #identifying = new AbortController();
  #header = h("header.bar", { part: "header" });
  #body = h(".body");

  /** `conversation` is the page's choice, and `close` is given if the panel can be closed. */
  constructor(options) {
    this.#options = options;
    this.node = h(
      "section.panel",
      { part: "panel", "aria-label": options.texts.get("heading") },
      this.#header,
      this.#body,
    );
    this.#showStatus(h("p.loading", options.texts.get("loading")));
    this.identify();
  }

  focus() {
    if (this.#thread?.node.checkVisibility()) this.#thread.keepFocus();
    else this.#header.querySelector("button")?.focus();
  }

  /** Asks the gateway about the token. The open conversation goes on if a new token is for the same user. */
  async identify() {
    const { client, texts } = this.#options;
    this.#identifying.abort();
    this.#identifying = new AbortController();
    const signal = AbortSignal.any([this.#options.signal, this.#identifying.signal]);
    const waiting = () =>
      this.#thread || this.#showStatus(h("p.loading", { role: "status" }, texts.get("reconnecting")));
    const ask = (path, query) => untilAnswered(() => client.get(path, query), signal, waiting);
    try {
      const { scope, conversation, principal, agent } = await ask("token");
      signal.throwIfAborted();
      if (scope !== "chat") {
        console.error(
          `<everturn-chat> needs a token with the scope "chat". Revoke this one: the page's visitors can read it.`,
        );
        throw Object.assign(new Error("the token's scope is not chat"), { status: 403, code: "forbidden" });
      }
      const owner = JSON.stringify([
        this.#options.place,
        conversation,
        principal?.tenant,
        principal?.user,
        agent,
      ]);
      if (owner === this.#owner) return this.#thread.conversation.wake();
      this.#close();
      const chosen = conversation ?? this.#options.conversation;
      const latest = async () => (await ask("conversations", { limit: 1 })).items[0]?.id;
      const id = chosen ?? stored(owner, "open").get() ?? (await latest()) ?? newConversationId();
      signal.throwIfAborted();
      [this.#owner, this.#mayChoose] = [owner, !chosen];
      this.#open(id, this.node.matches(":focus-within"));
    } catch (problem) {
      if (signal.aborted) return;
      this.#close();
      this.#showStatus(
        notice(
          "bad",
          "warning",
          texts.ofProblem(problem),
          button(texts.get("retry"), () => this.identify()),
        ),
      );
    }
  }

  #close() {
    this.#opened.abort();
    [this.#owner, this.#thread, this.#mayChoose] = [null, null, false];
  }

  #open(id, takesFocus = true) {
    if (id !== this.#thread?.conversation.id) {
      this.#opened.abort();
      this.#opened = new AbortController();
      const signal = AbortSignal.any([this.#options.signal, this.#opened.signal]);
      this.#thread = new Thread({ ...this.#options, id, owner: this.#owner, signal });
      if (this.#mayChoose) stored(this.#owner, "open").set(id);
    }
    const { texts } = this.#options;
    const list = this.#mayChoose && iconButton("history", texts.get("history"), () => this.#showHistory());
    this.#show(null, texts.get("heading"), list, this.#thread.node);
    if (takesFocus) this.focus();
  }

  #showHistory() {
    const { client, texts } = this.#options;
    const [current, open] = [this.#thread.conversation.id, (id) => this.#open(id)];
    const back = iconButton("back", texts.get("back"), () => open(current));
    this.#show(back, texts.get("history"), null, historyList({ client, texts, current, open }));
    back.focus();
  }

  #showStatus(content) {
    const hadFocus = this.node.matches(":focus-within");
    this.#show(null, this.#options.texts.get("heading"), null, h(".status", content));
    if (hadFocus) this.focus();
  }

  #show(back, heading, action, content) {
    const { texts, close } = this.#options;
    fill(
      this.#header,
      back,
      h("h2", h("bdi", heading)),
      action,
      this.#mayChoose && iconButton("plus", texts.get("newChat"), () => this.#open(newConversationId())),
      close && iconButton("close", texts.get("close"), close),
    );
    fill(this.#body, content);
  }
}
