import { fill, h } from "../shared/dom.js";
import { isOffered, leaveForProvider } from "../sign-on.js";
import { button, field, notice, sentence } from "../widgets.js";

export function signIn(enter, reason) {
  const problem = h("div", reason && notice("bad", sentence(reason)));
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*",
  });
  const refuse = ({ status, message }) =>
    fill(
      problem,
      notice("bad", status === 401 ? "This token is unknown, revoked or expired." : sentence(message)),
    );
  const onsubmit = (event) => {
    event.preventDefault();
    enter(token.value.trim()).catch(refuse);
  };
  const signOn = h("div");
  const offer = (offered) => fill(signOn, offered && button("Sign in with single sign-on", leaveForProvider));
  // Without an answer, a token still works.
  isOffered().then(offer, () => {});
  requestAnimationFrame(() => token.focus());
  return h(
    "main.centred",
    h(
      "form.card.sign-in",
      { onsubmit },
      h("img", { src: "icon.svg", alt: "" }),
      h("h1", "Sign in to Everturn"),
      problem,
      signOn,
      field("Token", token, [
        "Use ",
        h("code", "EVERTURN_TOKEN"),
        ", or a project's token with the scope operate or admin.",
      ]),
      h("button.button.primary", "Sign in"),
    ),
  );
}
