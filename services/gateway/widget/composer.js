// The box to write in, with the files that will go with the message.

import { fill, h, randomId, reconcile } from "../console/shared/dom.js";
import { icon } from "../console/shared/icons.js";
import { fileLabel } from "./attachments.js";
import { isTransient } from "./client.js";
import { button, iconButton } from "./controls.js";

/** The gateway's limit on the attachments of one message. */
const MOST_FILES = 16;

export class Composer {
  /** Each has a `name`, and then either its finished `upload` or the `problem` that it met. */
  #files = [];
  /** Whether the user has pressed Send while files were still being uploaded. */
  #isDue = false;
  #view;
  #draft;
  #text;
  #send;
  #stop;
  #chips = h(".files");

  constructor(view, draft) {
    const { texts } = view;
    [this.#view, this.#draft] = [view, draft];
    this.#text = h("textarea", {
      part: "input",
      rows: 1,
      "aria-label": texts.get("placeholder"),
      oninput: () => this.#edited(),
      onkeydown: (event) => this.#pressed(event),
    });
    const title = texts.get("send");
    this.#send = h(
      "button.button.primary.send",
      { part: "button send", title, "aria-label": title },
      icon("send"),
    );
    const stop = view.reporting(() => {
      view.keepFocus();
      return view.conversation.stop();
    });
    this.#stop = button("", stop, { kind: "stop", symbol: "stop", title: texts.get("stop") });
    const onchange = () => {
      this.attach([...picker.files]);
      picker.value = "";
    };
    const picker = h("input", { type: "file", multiple: true, hidden: true, onchange });
    const attach = view.takesFiles && iconButton("attach", texts.get("attach"), () => picker.click());
    this.node = h(
      "form.composer",
      { part: "composer", onsubmit: (event) => this.#submit(event) },
      this.#chips,
      h(".line", attach, picker, this.#text, this.#stop, this.#send),
    );
    this.#text.value = draft.get() ?? "";
    requestAnimationFrame(() => this.#edited());
  }

  focus() {
    this.#text.focus({ preventScroll: true });
  }

  /** Shows whether there is a turn to stop or to steer, or a question to answer. */
  update() {
    const { conversation, texts } = this.#view;
    const isWorking = conversation.turns.size > 0 && !conversation.isPaused;
    const purpose = !isWorking ? "" : conversation.waits("question").length ? "Answer" : "Steer";
    this.#text.placeholder = texts.get(`placeholder${purpose}`);
    this.#stop.hidden = !isWorking;
    this.#send.disabled = !this.#mayGo();
    this.#send.ariaBusy = this.#isDue || null;
  }

  /** Takes back a message that was refused. */
  restore(text, uploads) {
    this.#text.value = [text, this.#text.value].filter(Boolean).join("\n");
    this.#files.push(...uploads.map((upload) => ({ key: randomId(4), name: upload.name, upload })));
    this.#edited();
    this.#filesChanged();
    this.focus();
  }

  attach(files) {
    const room = Math.max(0, MOST_FILES - this.#files.length);
    if (files.length > room) this.#view.report(this.#view.texts.get("tooManyFiles", { count: MOST_FILES }));
    for (const file of files.slice(0, room)) {
      const entry = { key: randomId(4), name: file.name, file };
      this.#files.push(entry);
      this.#upload(entry);
    }
  }

  async #upload(entry) {
    const { conversation, signal } = this.#view;
    [entry.problem, entry.removed] = [null, new AbortController()];
    this.#filesChanged();
    try {
      const either = AbortSignal.any([signal, entry.removed.signal]);
      entry.upload = await conversation.client.upload(`${conversation.path}/uploads`, entry.file, either);
    } catch (problem) {
      // The message waits for the user, who may not want it to go without the file.
      [entry.problem, this.#isDue] = [problem, false];
    }
    this.#filesChanged();
    if (this.#isDue && !signal.aborted) this.#submit();
  }

  #chip(entry) {
    const { texts } = this.#view;
    const { name, upload, problem } = entry;
    const remove = () => {
      entry.removed?.abort();
      this.#files = this.#files.filter((other) => other !== entry);
      this.#filesChanged();
      this.focus();
    };
    const state = problem
      ? texts.ofUploadProblem(problem)
      : upload
        ? texts.size(upload.bytes)
        : texts.get("uploading");
    return h(
      problem ? ".file.error" : ".file",
      { part: "file", role: problem && "alert", "aria-busy": !upload && !problem && "true" },
      icon(problem ? "warning" : "file"),
      fileLabel(name, state),
      problem &&
        isTransient(problem) &&
        iconButton("retry", texts.get("retry"), () => void this.#upload(entry)),
      iconButton("close", texts.get("remove", { name }), remove),
    );
  }

  #filesChanged() {
    reconcile(this.#chips, this.#files, {
      key: ({ key }) => key,
      version: ({ upload, problem }) => `${upload?.id} ${problem?.code}`,
      draw: (entry) => this.#chip(entry),
    });
    this.update();
  }

  #mayGo() {
    return (
      Boolean(this.#text.value.trim() || this.#files.length) && !this.#files.some(({ problem }) => problem)
    );
  }

  #edited() {
    const text = this.#text;
    this.#draft.set(text.value);
    // An empty box keeps the page's direction, which `auto` would turn to left-to-right.
    text.dir = text.value ? "auto" : "";
    text.style.height = "auto";
    if (text.value && text.scrollHeight) text.style.height = `${text.scrollHeight}px`;
    this.update();
  }

  #pressed(event) {
    // A phone's keyboard has no Shift+Enter, so there Enter begins a new line. Safari ends a composition with the key 229.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key === "Enter" && !event.shiftKey && !isComposing && !matchMedia("(pointer: coarse)").matches)
      this.#submit(event);
  }

  #submit(event) {
    event?.preventDefault();
    this.#isDue = this.#mayGo() && this.#files.some(({ upload }) => !upload);
    if (!this.#mayGo() || this.#isDue) return this.update();
    const message = { text: this.#text.value.trim(), files: this.#files.map(({ upload }) => upload) };
    [this.#text.value, this.#files] = ["", []];
    fill(this.#chips);
    this.#edited();
    this.#view.send(message);
    if (event) this.focus();
  }
}
