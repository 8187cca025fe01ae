import { fill, h } from "../dom.js";
import { field, notice, sentence } from "../widgets.js";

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
  requestAnimationFrame(() => token.focus());
  return h(
    "main.centred",
    h(
      "form.card.sign-in",
      { onsubmit },
      h("img", { src: "icon.svg", alt: "" }),
      h("h1", "Sign in to Everturn"),
      problem,
      field("Token", token, [
        "Use ",
        h("code", "EVERTURN_TOKEN"),
        ", or a project's token with the scope operate or admin.",
      ]),
      h("button.button.primary", "Sign in"),
    ),
  );
}
