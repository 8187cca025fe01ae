// What outlasts a reload: a draft, unsent messages, and the open conversation. A token is never stored.

/** Returns one value in the tab's storage. A page that may not use storage works without it. */
export function stored(...names) {
  const key = `everturn-chat.${JSON.stringify(names)}`;
  const attempt = (action) => {
    try {
      return action();
    } catch {
      return null;
    }
  };
  return {
    get: () => attempt(() => JSON.parse(sessionStorage.getItem(key))),
    set: (value) =>
      attempt(() =>
        value ? sessionStorage.setItem(key, JSON.stringify(value)) : sessionStorage.removeItem(key),
      ),
  };
}
