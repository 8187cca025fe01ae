// The token lives in this tab's storage, never in a cookie or an address. Open tabs pass it to new ones.

const KEY = "everturn.token";
const ANSWER_MILLISECONDS = 150;
const RANKS = ["chat", "operate", "admin", "root"];
const tabs = new BroadcastChannel(KEY);

/** `name`, `scope`, `project`, `tenant` and `trace_url` are set once the gateway has accepted the token. */
export const session = { token: sessionStorage.getItem(KEY) };

export const may = (scope) => RANKS.indexOf(session.scope) >= RANKS.indexOf(scope);

export function keepToken(token) {
  session.token = token;
  sessionStorage.setItem(KEY, token);
}

export async function borrowToken() {
  tabs.postMessage({ isAsking: true });
  await new Promise((resolve) => setTimeout(resolve, ANSWER_MILLISECONDS));
}

/** Ends the session in every tab that has this token. */
export function signOut(reason) {
  tabs.postMessage({ ended: session.token });
  forget(reason);
}

function forget(reason) {
  session.token = null;
  sessionStorage.clear();
  dispatchEvent(new CustomEvent("signed-out", { detail: reason }));
}

tabs.onmessage = ({ data }) => {
  if (data.isAsking && session.token) tabs.postMessage({ token: session.token });
  if (data.token && !session.token) keepToken(data.token);
  if (data.ended && data.ended === session.token) forget();
};
