// Every text that the widget shows. A page replaces any of them by its name.

const TEXTS = {
  heading: "Chat",
  greeting: "How can we help?",
  open: "Open the chat",
  openUnread: "Open the chat, which has a new message",
  close: "Close",
  back: "Back",
  history: "Your conversations",
  noHistory: "You have no conversations yet.",
  newChat: "New conversation",
  more: "Show more",
  earlier: "Show earlier messages",
  latest: "Go to the latest message",
  messages: "Messages",
  loading: "Loading…",
  you: "You",
  assistant: "Assistant",
  person: "Our team",
  handedOff: "{agent} has taken over",
  placeholder: "Write a message…",
  placeholderAnswer: "Write your answer…",
  placeholderSteer: "Add something…",
  send: "Send",
  sending: "Sending…",
  stop: "Stop",
  stopped: "Stopped",
  retry: "Try again",
  edit: "Edit",
  cancel: "Cancel",
  copy: "Copy",
  attach: "Attach files",
  drop: "Drop files to attach them",
  remove: "Remove {name}",
  uploading: "Uploading…",
  view: "View {name}",
  download: "Download {name}",
  working: "Working…",
  waiting: "This will take a while. You can leave and come back.",
  paused: "A person from our team is looking after this conversation.",
  review: "A person from our team needs to check this first.",
  approval: "Do you approve this?",
  approve: "Approve",
  reject: "Decline",
  account: "To go on, connect your {name} account.",
  accountOfOther: "This waits for somebody to connect a {name} account.",
  connect: "Connect {name}",
  submit: "Send answer",
  choose: "Choose…",
  yes: "Yes",
  no: "No",
  optional: "optional",
  notJson: "Write this as JSON.",
  reconnecting: "Reconnecting…",
  unreachable: "We cannot reach the chat at the moment.",
  expired: "Your session has ended. Reload the page to go on.",
  forbidden: "You are not allowed to do that here.",
  unavailable: "The chat is not available at the moment, because a usage limit has been reached.",
  tooFast: "You are sending messages too quickly. This one will go in a moment.",
  busy: "That was too quick. Wait a moment, and try again.",
  full: "This conversation has no room for more.",
  tooLarge: "That is too large.",
  refused: "That did not work: {reason}",
  misfit: "Please check your answer ({reason}).",
  questionClosed: "That question is no longer open.",
  approvalClosed: "That request is no longer open.",
  notSent: "Not sent.",
  tooManyFiles: "A message can have {count} files at most.",
  fileTooLarge: "This file is too large.",
  fileFalse: "This file is damaged, or is not what its name says.",
  fileFailed: "This file could not be opened.",
  failed: "Something went wrong, and the answer could not be finished.",
  blocked: "We cannot help with that here.",
  unchecked: "We could not run our safety check, so there is no answer.",
};

/** The texts that explain a code, which may be a refusal's or a failed turn's. */
const TEXTS_OF_CODES = {
  unreachable: "unreachable",
  unauthorized: "expired",
  forbidden: "forbidden",
  budget_exceeded: "unavailable",
  project_suspended: "unavailable",
  storage_limit_reached: "full",
  rate_limited: "busy",
  queue_full: "busy",
  question_closed: "questionClosed",
  approval_closed: "approvalClosed",
  guard_blocked: "blocked",
  guard_failed: "unchecked",
};

/** Turns a name such as `order_id` or `orderId` into words. */
export function humanised(name) {
  const words = name.replace(/([a-z])([A-Z])/g, "$1 $2").replace(/[_-]+/g, " ");
  return words.charAt(0).toUpperCase() + words.slice(1).toLowerCase();
}

export class Texts {
  #texts;

  /** `language` is the page's, in which dates and sizes are written. */
  constructor(replacements, language) {
    this.#texts = new Map(Object.entries({ ...TEXTS, ...replacements }));
    try {
      this.locales = Intl.getCanonicalLocales(language || []);
    } catch {
      this.locales = [];
    }
  }

  get(name, values = {}) {
    return String(this.#texts.get(name)).replace(/\{(\w+)\}/g, (whole, key) => values[key] ?? whole);
  }

  /** Returns the page's own label for a `tool`, an `agent`, a `field` or an `account`, if it has one. */
  ownLabel(kind, name) {
    return this.#texts.get(`${kind}.${name}`);
  }

  label(kind, name) {
    return this.ownLabel(kind, name) ?? humanised(name);
  }

  ofTurnError({ code }) {
    const isCommon = ["budget_exceeded", "project_suspended", "guard_blocked", "guard_failed"].includes(code);
    return this.get(isCommon ? TEXTS_OF_CODES[code] : "failed");
  }

  ofProblem({ status, code, message }) {
    if (Object.hasOwn(TEXTS_OF_CODES, code)) return this.get(TEXTS_OF_CODES[code]);
    if (status === 413) return this.get("tooLarge");
    const [, reason] = message.split("does not fit the question's schema: ");
    if (reason) return this.get("misfit", { reason });
    return status >= 400 && status < 500 ? this.get("refused", { reason: message }) : this.get("unreachable");
  }

  ofUploadProblem(problem) {
    if (problem.status === 413) return this.get("fileTooLarge");
    return problem.field === "Content-Type" ? this.get("fileFalse") : this.ofProblem(problem);
  }

  size(bytes) {
    const [unit, scale] = bytes < 1e6 ? ["kilobyte", 1e3] : ["megabyte", 1e6];
    const format = { style: "unit", unit, maximumSignificantDigits: 2 };
    return Math.max(bytes / scale, 0.1).toLocaleString(this.locales, format);
  }

  /** Returns the time of day, with the date unless that is today. */
  time(timestamp) {
    const time = new Date(timestamp);
    const isToday = time.toDateString() === new Date().toDateString();
    return time.toLocaleString(this.locales, {
      timeStyle: "short",
      dateStyle: isToday ? undefined : "medium",
    });
  }
}
