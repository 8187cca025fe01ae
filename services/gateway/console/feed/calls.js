// Tool calls, and the two things that a person may be asked about one.

import { post } from "../api.js";
import { h } from "../dom.js";
import { ago, between, json, jsonText, number } from "../format.js";
import { icon } from "../icons.js";
import { encode } from "../routes.js";
import { button, status } from "../widgets.js";

const REASONS = {
  tool: "This tool always asks first.",
  egress_rule: "An egress rule holds this request.",
  earlier_call_uncertain: "Nobody knows whether an earlier call to this tool happened.",
};

export const approvalReason = (reason) => REASONS[reason];

export function verdictForm(id, done) {
  const comment = h("input", { placeholder: "Comment (optional)", "aria-label": "Comment" });
  const decide = (verdict) => () =>
    post(`approvals/${encode(id)}`, { verdict, comment: comment.value || undefined }).then(done);
  return h(
    ".actions",
    comment,
    h(
      ".line",
      button("Reject", decide("reject"), { kind: "danger" }),
      button("Approve", decide("approve"), { kind: "primary" }),
    ),
  );
}

export function resolutionForm(conversation, call, done) {
  const result = h("input", { placeholder: "Result, for the model (optional)", "aria-label": "Result" });
  const resolve = (happened) => () =>
    conversation.post(`/calls/${call}/resolve`, { happened, result: result.value || undefined }).then(done);
  return h(
    ".actions",
    result,
    h(".line", button("It did not happen", resolve(false)), button("It happened", resolve(true))),
  );
}

export function toolCall(call, conversation) {
  const { id, tool, approval, error, result, result_bytes, created_at, ended_at } = call;
  const [isAsking, isUncertain] = [approval?.status === "pending", call.status === "uncertain"];
  const decider = approval?.decided_by;
  return h(
    `.call${isAsking || isUncertain ? ".needs-person" : ""}`,
    h(
      "details",
      { open: isAsking || isUncertain },
      h(
        "summary",
        icon("chevron"),
        h("code", tool),
        h("small.grows", call.arguments && jsonText(call.arguments).slice(0, 200)),
        ended_at && h("small", between(created_at, ended_at)),
        status(approval?.status === "rejected" ? "rejected" : call.status),
      ),
      h(
        ".stack",
        call.arguments && json(call.arguments),
        result != null && [
          h("h3", result_bytes ? `Result, the beginning of ${number(result_bytes)} bytes` : "Result"),
          h("pre", result),
        ],
        error && h("p.error", `${error.message} (${error.code})`),
        decider &&
          h(
            "p.muted",
            `${approval.status} by ${decider.user ?? decider.token}`,
            approval.comment && `: ${approval.comment}`,
          ),
        isAsking &&
          h("p.muted", approvalReason(approval.reason), " It expires ", ago(approval.expires_at), "."),
        isAsking &&
          (approval.id
            ? verdictForm(approval.id)
            : h("p.muted", "Waiting for the projects domain to list it…")),
        isUncertain && h("p.muted", "Nobody knows whether it happened. Look in the receiver's records."),
        isUncertain && resolutionForm(conversation, id),
      ),
    ),
  );
}
