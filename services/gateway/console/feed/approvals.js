// What a person is asked to approve: a call, or a text that a guard wants reviewed.

import { post } from "../api.js";
import { json } from "../format.js";
import { encode } from "../routes.js";
import { fill, h } from "../shared/dom.js";
import { jsonText, parse } from "../shared/json.js";
import { button, notice, sentence } from "../widgets.js";

const REVIEW = "review_text";
const MOST_EDITOR_ROWS = 16;
const REASONS = {
  tool: "This tool asks first.",
  egress_rule: "An egress rule holds this request.",
  repeated_call: "The agent keeps making this call, with the same result.",
  earlier_call_uncertain: "Nobody knows whether an earlier call to this tool happened.",
  guard: "A guard has asked for a person.",
};
const REVIEWS = {
  message: ["The user's message", "The agent sees it only if you approve it."],
  reply: ["The agent's reply", "The user sees it only if you approve it."],
};

/** Returns the title and the meaning of a call that is the review of a text. */
export const reviewOf = (call) =>
  call.tool === REVIEW ? REVIEWS[(call.original_arguments ?? call.arguments)?.on] : null;

export const approvalReason = (call, { reason }) => reviewOf(call)?.[1] ?? REASONS[reason];

export const guardNote = ({ note }) => note && notice("warn", [h("b", "The guard says: "), h("bdi", note)]);

/** Shows a call's arguments, with the caller's own if a guard or an approver has changed them. */
export function callArguments(call) {
  const shown = (given) => (reviewOf(call) ? h("pre.prose", { dir: "auto" }, given.text) : json(given));
  return [
    call.arguments && shown(call.arguments),
    call.original_arguments && [h("h3", "Before it was changed"), shown(call.original_arguments)],
  ];
}

function argumentsIn(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`The arguments are not JSON: ${error.message}`);
  }
}

/** Shows the arguments, which the approver may edit, then `explanation`, and then the buttons. */
export function verdictForm(id, call, explanation, done) {
  const comment = h("input", { placeholder: "Comment (optional)", "aria-label": "Comment" });
  const [subject, problem] = [h(".stack", callArguments(call)), h("div")];
  const [isReview, original] = [
    reviewOf(call),
    reviewOf(call) ? call.arguments.text : jsonText(call.arguments, 2),
  ];
  const rows = Math.min(original.split("\n").length + 2, MOST_EDITOR_ROWS);
  const attributes = {
    rows,
    dir: "auto",
    spellcheck: String(Boolean(isReview)),
    "aria-label": isReview ? "Text" : "Arguments",
  };
  const editor = h(isReview ? "textarea" : "textarea.json", attributes, original);
  const edited = () => (isReview ? { ...call.arguments, text: editor.value } : argumentsIn(editor.value));
  const decide = (verdict) => async () => {
    try {
      const changed = verdict === "approve" && editor.isConnected && editor.value !== editor.defaultValue;
      const body = {
        verdict,
        comment: comment.value || undefined,
        arguments: changed ? edited() : undefined,
      };
      await post(`approvals/${encode(id)}`, body).then(done);
    } catch (error) {
      fill(problem, notice("bad", sentence(error.message)));
    }
  };
  const approve = button("Approve", decide("approve"), { kind: "primary" });
  const toggle = () => {
    const isEditing = !editor.isConnected;
    fill(subject, isEditing ? editor : callArguments(call));
    fill(problem);
    fill(approve, isEditing ? "Approve as edited" : "Approve");
    edit.ariaPressed = isEditing;
    editor.focus();
  };
  const edit = button("Edit", toggle, { symbol: "edit" });
  edit.ariaPressed = false;
  const reject = button("Reject", decide("reject"), { kind: "danger" });
  return h(
    ".stack",
    subject,
    explanation,
    problem,
    h(".actions", comment, h(".line", edit, reject, approve)),
  );
}
