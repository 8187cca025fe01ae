// Tool calls, and what a person may be asked about one.

import { ago, between, number } from "../format.js";
import { fill, h } from "../shared/dom.js";
import { drawImage, isImage, save } from "../shared/files.js";
import { icon } from "../shared/icons.js";
import { jsonText, plain } from "../shared/json.js";
import { badge, button, status } from "../widgets.js";
import { approvalReason, callArguments, guardNote, reviewOf, verdictForm } from "./approvals.js";

const VERDICT_TONES = { allow: "good", rewrite: "busy", ask: "warn", block: "bad" };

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

function resultFile(conversation, call, { name, media_type, bytes }, index) {
  const [preview, load] = [h("div"), () => conversation.file(`/calls/${call}/files/${index}`)];
  const download = async () => save(await load(), name);
  const show = async () => fill(preview, await drawImage(await load(), name));
  return [
    h(
      ".line",
      h("code", name),
      h("small.grows", `${media_type}, ${number(bytes)} bytes`),
      isImage(media_type) && button("Show", show, { kind: "quiet" }),
      button("Download", download, { kind: "quiet" }),
    ),
    preview,
  ];
}

/** The link is shown as text, because an operator who followed it would connect their own account for the user. */
function accountRequest({ integration, url, expires_at }, principal) {
  return [
    h(
      "p.muted",
      `It waits for ${principal?.user} to connect ${integration}. It expires `,
      ago(expires_at),
      ".",
    ),
    url && [h("p.muted", "Give this link to nobody but that user."), h("pre", url)],
  ];
}

/** Returns a badge with what a guard answered, if that is a verdict. */
function guardVerdict({ guard, result }) {
  try {
    const { verdict } = guard ? JSON.parse(result) : {};
    return Object.hasOwn(VERDICT_TONES, verdict) ? badge(verdict, VERDICT_TONES[verdict]) : null;
  } catch {
    return null;
  }
}

function callProgress({ message, fraction }) {
  const value = fraction != null && plain(fraction);
  return h(
    ".line.call-progress",
    h("progress", { value, "aria-label": "Progress" }),
    h("small", { dir: "auto" }, message),
  );
}

export function toolCall(call, conversation) {
  const { id, tool, approval, error, result, result_bytes, files, created_at, ended_at } = call;
  const [isAsking, isUncertain] = [approval?.status === "pending", call.status === "uncertain"];
  const needsPerson = isAsking || isUncertain || Boolean(call.account);
  const decider = approval?.decided_by;
  const explanation = isAsking && [
    guardNote(approval),
    h("p.muted", approvalReason(call, approval), " It expires ", ago(approval.expires_at), "."),
  ];
  return h(
    `.call${needsPerson ? ".needs-person" : ""}`,
    h(
      "details",
      { open: needsPerson },
      h(
        "summary",
        icon("chevron"),
        reviewOf(call) ? h("b", reviewOf(call)[0]) : h("code", tool),
        call.guard && badge(reviewOf(call) ? "review" : "guard"),
        call.background && badge(call.abandoned ? "background, abandoned" : "background"),
        call.show_result && badge("shown to the user"),
        call.original_arguments && badge("edited"),
        h("small.grows", call.arguments && jsonText(call.arguments).slice(0, 200)),
        ended_at && h("small", between(created_at, ended_at)),
        guardVerdict(call) ?? status(approval?.status === "rejected" ? "rejected" : call.status),
      ),
      h(
        ".stack",
        isAsking && approval.id ? verdictForm(approval.id, call, explanation) : callArguments(call),
        result != null && [
          h("h3", result_bytes ? `Result, the beginning of ${number(result_bytes)} bytes` : "Result"),
          h("pre", result),
        ],
        files && [h("h3", "Files"), files.map((file, index) => resultFile(conversation, id, file, index))],
        error && h("p.error", `${error.message} (${error.code})`),
        decider &&
          h(
            "p.muted",
            `${approval.status} by ${decider.user ?? decider.token}`,
            approval.comment && `: ${approval.comment}`,
          ),
        isAsking &&
          !approval.id && [explanation, h("p.muted", "Waiting for the projects domain to list it…")],
        !isAsking && approval?.note && h("p.muted", `The guard said: ${approval.note}`),
        call.account && accountRequest(call.account, call.principal),
        isUncertain && h("p.muted", "Nobody knows whether it happened. Look in the receiver's records."),
        isUncertain && resolutionForm(conversation, id),
      ),
    ),
    call.status === "running" && call.progress && callProgress(call.progress),
  );
}
