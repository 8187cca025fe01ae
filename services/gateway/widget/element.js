// The custom element: its attributes, properties and events, and the launcher of a floating chat.

import { fill, h } from "../console/shared/dom.js";
import { icon } from "../console/shared/icons.js";
import { Client, tokenFrom } from "./client.js";
import { Panel } from "./panel.js";
import { stored } from "./storage.js";
import STYLES from "./styles.css" with { type: "text" };
import { Texts } from "./texts.js";

/** A module has no `currentScript`, so its tag is looked for. */
const SCRIPT_URL = (document.currentScript ?? document.querySelector('script[src*="/widget.js"]'))?.src;
const PROPERTIES = ["token", "getToken", "texts", "open"];
/** A floating chat fills a screen that is this small. The style sheet has the same query. */
const SMALL_SCREEN = "(width <= 520px), (height <= 480px)";

/** A constructed style sheet needs no exception in the page's content security policy. */
const sheet = new CSSStyleSheet();
sheet.replaceSync(STYLES);

class EverturnChat extends HTMLElement {
  static observedAttributes = [
    "token",
    "open",
    "token-url",
    "gateway",
    "project",
    "conversation",
    "floating",
    "heading",
    "greeting",
    "texts",
    "no-uploads",
  ];

  #root = this.attachShadow({ mode: "open" });
  #token = null;
  #getToken = null;
  #replacements = {};
  #life = new AbortController();
  #isStartDue = false;
  #hasUnread = false;
  #texts;
  #client = null;
  #panel = null;
  #launcher = null;

  constructor() {
    super();
    this.#root.adoptedStyleSheets = [sheet];
    this.#root.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing && this.#launcher) this.#toggle(false);
    });
  }

  get token() {
    return this.#token;
  }

  set token(token) {
    if (token === this.#token) return;
    this.#token = token;
    // A user who has signed out must leave nothing on the screen.
    if (!token) this.#startSoon();
    this.#client?.forgetToken();
    this.#panel?.identify();
  }

  get getToken() {
    return this.#getToken;
  }

  set getToken(getToken) {
    const isFirst = !this.#getToken;
    this.#getToken = getToken;
    // A framework may set a new function with each render, which is no reason to start again.
    if (isFirst) this.#startSoon();
  }

  get texts() {
    return this.#replacements;
  }

  set texts(texts) {
    const replacements = (typeof texts === "string" ? this.#parsed(texts) : texts) ?? {};
    if (JSON.stringify(replacements) !== JSON.stringify(this.#replacements)) this.#startSoon();
    this.#replacements = replacements;
  }

  get open() {
    return this.hasAttribute("open");
  }

  set open(isOpen) {
    this.toggleAttribute("open", Boolean(isOpen));
  }

  connectedCallback() {
    // A page may have set these before this script arrived, and they would hide the accessors.
    for (const name of PROPERTIES.filter((name) => Object.hasOwn(this, name))) {
      const value = this[name];
      delete this[name];
      this[name] = value;
    }
    if (this.hasAttribute("floating") && stored("open").get()) this.open = true;
    this.#startSoon();
  }

  disconnectedCallback() {
    this.#stop();
  }

  attributeChangedCallback(name, before, value) {
    if (before === value) return;
    if (name === "token" || name === "texts") this[name] = value;
    else if (name === "open") this.#draw();
    else this.#startSoon();
  }

  #parsed(json) {
    try {
      return JSON.parse(json);
    } catch (error) {
      console.error(`<everturn-chat>: the attribute "texts" is not JSON. ${error.message}`);
      return {};
    }
  }

  /** A page sets several things in a row, and the chat starts once, after the last. */
  #startSoon() {
    if (this.#isStartDue) return;
    this.#isStartDue = true;
    queueMicrotask(() => {
      this.#isStartDue = false;
      this.#stop();
      if (this.isConnected) this.#start();
    });
  }

  #stop() {
    this.#life.abort();
    [this.#client, this.#panel, this.#launcher] = [null, null, null];
    fill(this.#root);
  }

  #start() {
    this.#life = new AbortController();
    const named = ["heading", "greeting"].filter((name) => this.hasAttribute(name));
    const replacements = {
      ...this.#replacements,
      ...Object.fromEntries(named.map((name) => [name, this.getAttribute(name)])),
    };
    this.#texts = new Texts(replacements, this.closest("[lang]")?.lang);
    const gateway = this.getAttribute("gateway")?.replace(/\/?$/, "/");
    const root = new URL(
      gateway ?? (SCRIPT_URL ? "." : "/"),
      gateway ? document.baseURI : SCRIPT_URL || document.baseURI,
    );
    const project = this.getAttribute("project") ?? "default";
    const onExpiry = () => this.#emit("everturn-expired");
    this.#client = new Client({ root, project, obtain: () => this.#obtainToken(), onExpiry });
    if (this.hasAttribute("floating")) {
      this.#launcher = h("button.launcher", {
        type: "button",
        part: "launcher",
        onclick: () => this.#toggle(!this.open),
      });
      this.#root.append(this.#launcher);
      for (const name of ["resize", "scroll"])
        visualViewport.addEventListener(name, () => this.#fitScreen(), { signal: this.#life.signal });
    }
    this.#draw();
  }

  #obtainToken() {
    if (this.#getToken) return this.#getToken();
    if (this.hasAttribute("token-url")) return tokenFrom(this.getAttribute("token-url"));
    // A page may set its token later, and the chat shows that it is loading until then.
    return this.#token || new Promise(() => {});
  }

  #toggle(isOpen) {
    this.open = isOpen;
    (isOpen ? this.#panel : this.#launcher).focus();
  }

  /** A floating chat makes no request until it is first opened, so a visitor who never chats costs nothing. */
  #draw() {
    if (!this.#client) return;
    if (!this.#panel && (this.open || !this.#launcher)) {
      this.#panel = new Panel({
        client: this.#client,
        place: this.getAttribute("project"),
        texts: this.#texts,
        conversation: this.getAttribute("conversation") || null,
        takesFiles: !this.hasAttribute("no-uploads"),
        signal: this.#life.signal,
        close: this.#launcher && (() => this.#toggle(false)),
        onMessage: (message) => this.#received(message),
      });
      this.#root.append(this.#panel.node);
    }
    if (!this.#launcher) return;
    stored("open").set(this.open);
    this.#hasUnread &&= !this.open;
    const label = this.#texts.get(this.open ? "close" : this.#hasUnread ? "openUnread" : "open");
    Object.assign(this.#launcher, { ariaExpanded: this.open, ariaLabel: label, title: label });
    fill(this.#launcher, icon(this.open ? "close" : "conversations"), this.#hasUnread && h("i.unread"));
    if (this.#panel) Object.assign(this.#panel.node, { hidden: !this.open, role: "dialog" });
    this.#fitScreen();
  }

  /** A phone's keyboard covers the page without resizing it, and would hide the box to write in. */
  #fitScreen() {
    if (!this.#panel) return;
    const [{ node }, { height, offsetTop, scale }] = [this.#panel, visualViewport];
    node.ariaModal = matchMedia(SMALL_SCREEN).matches;
    node.style.setProperty("--visible-height", scale > 1 ? "" : `${height}px`);
    node.style.setProperty("--visible-top", scale > 1 ? "" : `${offsetTop}px`);
  }

  #received(message) {
    this.#hasUnread ||= message.role !== "user";
    this.#draw();
    this.#emit("everturn-message", message);
  }

  #emit(name, detail) {
    this.dispatchEvent(new CustomEvent(name, { detail, bubbles: true, composed: true }));
  }
}

if (!customElements.get("everturn-chat")) customElements.define("everturn-chat", EverturnChat);
