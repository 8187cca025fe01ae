// Single sign-on. The tab goes to the identity provider and comes back with a code, which the gateway exchanges.

import { call } from "./api.js";
import { Problem } from "./shared/http.js";

const KEY = "everturn.sign-on";
const redirect_uri = location.origin + location.pathname;

export const isOffered = async () => (await call("GET", "/console/sign-on", { token: null })).offered;

export async function leaveForProvider() {
  const { url, ...kept } = await call("POST", "/console/sign-on", { body: { redirect_uri }, token: null });
  sessionStorage.setItem(KEY, JSON.stringify({ ...kept, page: location.hash }));
  location.assign(url);
}

/** Returns a session's token if the tab has just come back from the provider. */
export async function tokenFromProvider() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return null;
  const { state, verifier, page = "" } = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
  sessionStorage.removeItem(KEY);
  history.replaceState(null, "", location.pathname + page);
  // Otherwise a link could sign this tab on as whoever made the link.
  if (answer.get("state") !== state) throw new Problem({ detail: "This tab did not begin that sign-on." });
  if (!answer.has("code")) {
    const reason = answer.get("error_description") ?? answer.get("error");
    throw new Problem({ detail: `The identity provider refused: ${reason}` });
  }
  const body = { code: answer.get("code"), verifier, redirect_uri };
  return (await call("POST", "/console/sign-on/code", { body, token: null })).token;
}
