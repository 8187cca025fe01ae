// Tool calls, and what a person may be asked about one.

import { post } from "../api.js";
import { h } from "../dom.js";
import { ago, between, json, jsonText, number } from "../format.js";
import { icon } from "../icons.js";
import { encode, route } from "../routes.js";
import { session } from "../session.js";
import { button, status } from "../widgets.js";

const IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const DOWNLOAD_MILLISECONDS = 60_000;
const REASONS = {
  tool: "This tool always asks first.",
  egress_rule: "An egress rule holds this request.",
  repeated_call: "The agent keeps making this call, with the same result.",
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

/** A link cannot carry the token, so the file is fetched first. */
async function fileOf(conversation, call, index) {
  const path = `projects/${encode(route().project)}/conversations/${encode(conversation.id)}`;
  const url = new URL(`../../v1/${path}/calls/${call}/files/${index}`, import.meta.url);
  if (conversation.channel) url.searchParams.set("channel", conversation.channel);
  const response = await fetch(url, { headers: { authorization: `Bearer ${session.token}` } });
  if (!response.ok) throw new Error(`the gateway answered ${response.status}`);
  // With its own type, a file that was opened in a tab could run as a page of this origin.
  return new Blob([await response.arrayBuffer()], { type: "application/octet-stream" });
}

function resultFile(conversation, call, { name, media_type, bytes }, index) {
  const download = async () => {
    const href = URL.createObjectURL(await fileOf(conversation, call, index));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MILLISECONDS);
  };
  // The console's content policy lets no image in by address, so it is drawn.
  const preview = h("div");
  const show = async () => {
    const image = await createImageBitmap(await fileOf(conversation, call, index));
    const style = { maxWidth: "100%" };
    const canvas = h("canvas", { width: image.width, height: image.height, style, "aria-label": name });
    canvas.getContext("2d").drawImage(image, 0, 0);
    preview.replaceChildren(canvas);
  };
  return [
    h(
      ".line",
      h("code", name),
      h("small.grows", `${media_type}, ${number(bytes)} bytes`),
      IMAGES.includes(media_type) && button("Show", show, { kind: "quiet" }),
      button("Download", download, { kind: "quiet" }),
    ),
    preview,
  ];
}

/** The link is shown as text, because an operator who followed it would connect their own account for the user. */
function accountRequest({ integration, url, expires_at }, principal) {
  return [
    h("p.muted", `It waits for ${principal?.user} to connect ${integration}. It expires `, ago(expires_at), "."),
    url && [h("p.muted", "Give this link to nobody but that user."), h("pre", url)],
  ];
}

export function toolCall(call, conversation) {
  const { id, tool, approval, error, result, result_bytes, files, created_at, ended_at } = call;
  const [isAsking, isUncertain] = [approval?.status === "pending", call.status === "uncertain"];
  const needsPerson = isAsking || isUncertain || Boolean(call.account);
  const decider = approval?.decided_by;
  return h(
    `.call${needsPerson ? ".needs-person" : ""}`,
    h(
      "details",
      { open: needsPerson },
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
        files && [h("h3", "Files"), files.map((file, index) => resultFile(conversation, id, file, index))],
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
        call.account && accountRequest(call.account, call.principal),
        isUncertain && h("p.muted", "Nobody knows whether it happened. Look in the receiver's records."),
        isUncertain && resolutionForm(conversation, id),
      ),
    ),
  );
}
