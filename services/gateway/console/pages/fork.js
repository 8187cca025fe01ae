import { fill, h, randomId } from "../shared/dom.js";
import { conversationHref } from "../routes.js";
import { may } from "../session.js";
import { button, dialog, field, notice, sentence } from "../widgets.js";
import { playUserOf } from "./composer.js";

export function showFork(conversation, turn) {
  dialog("sheet", `Fork at turn ${turn.id}`, (_, close) => {
    const disabled = !may("admin");
    const id = h("input", {
      name: "conversation",
      required: true,
      autofocus: true,
      value: `fork-${randomId(4)}`,
    });
    const model = h("input", { name: "model", disabled, placeholder: turn.model, spellcheck: "false" });
    const instructions = h("textarea", {
      name: "instructions",
      disabled,
      rows: 4,
      placeholder: "The agent's own",
    });
    const [problem, submit] = [h("div"), h("button.button.primary", "Create fork")];
    async function onsubmit(event) {
      event.preventDefault();
      submit.disabled = true;
      const changes = {
        model: model.value.trim() || undefined,
        instructions: instructions.value || undefined,
      };
      try {
        const fork = await conversation.post("/fork", { turn: turn.id, conversation: id.value, ...changes });
        playUserOf(fork);
        close();
        location.hash = conversationHref(fork.id);
      } catch (error) {
        fill(problem, notice("bad", sentence(error.message)));
      }
      submit.disabled = false;
    }
    return h(
      "form.stack",
      { onsubmit },
      h(
        "p.muted",
        "A new conversation gets everything up to the end of this turn. Nothing of it runs again.",
      ),
      field("Id", id),
      field(
        "Model",
        model,
        disabled
          ? "Another model or other instructions need the scope admin."
          : "Leave it empty to keep the agent's.",
      ),
      field("Instructions", instructions),
      problem,
      h(".actions.end", button("Cancel", close), submit),
    );
  });
}
