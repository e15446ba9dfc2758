// Operators' commands: their buttons, and the dialog that asks for a reason.

import { act, address, asProblem, change, eventPath, local, reloadAll, send, use } from "../data.js";
import { h } from "../dom.js";
import { number, titled } from "../format.js";
import { button, checkbox, code, fault, field, form, loaded, toast } from "../parts.js";

/** @import { Content, View } from "../dom.js" */
/** @import { Resource } from "../data.js" */

/** @type {Record<string, string>} */
const EFFECTS = {
  SUSPEND: "Nothing new starts. Chunk tasks pause at their next checkpoint, and other tasks finish.",
  RESUME: "The event goes on.",
  STOP: "Running tasks are ended, the finally steps run, and the event is stopped. It can be restarted.",
  KILL: "The running tasks at the target are ended, and count as failed attempts.",
  RETRY: "The failed tasks at the target run again. Without a target, all that are held do.",
  SKIP: "The target counts as done, without running. An event that has ended stays so until a restart.",
  RESTART:
    "Without a target, the event goes on, and finished tasks stay finished. With one, that step and all after it run again as new work.",
  REFRESH: "The event takes today’s definitions, matched by path, for its next restart.",
  ABANDON: "The event is closed for good, and can never be restarted.",
};

const DRASTIC = ["STOP", "KILL", "ABANDON"];
const PREVIEWED = 100;

/**
 * A bare "Refresh" would pass for reloading the page.
 * @type {(verb: string) => string}
 */
const nameOf = (verb) => (verb === "REFRESH" ? "Refresh definitions" : titled(verb));

/** `crypto.randomUUID` is missing from a page that is served without TLS. */
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// The key is made with the dialog, so that pressing its button twice gives one command.
const closed = () => ({
  verb: "",
  target: "",
  params: "",
  refresh: false,
  write_again: false,
  key: newKey(),
  isBusy: false,
  fault: "",
});
const dialogState = () => local("command", closed());

/** @type {(verb: string, target: string | null, looks?: { isNamed?: boolean, isFirst?: boolean }) => View} */
export function commandButton(verb, target, { isNamed, isFirst } = {}) {
  const open = () => change(dialogState(), { ...closed(), verb, target: target ?? "" });
  const label = verb === "RESTART" && target && !isNamed ? "Restart from here" : nameOf(verb);
  return button(isNamed && target ? `${label} ${target}` : label, open, { class: isFirst && "primary" });
}

/** @type {(eventid: string, state: ReturnType<typeof closed>) => Content} */
function preview(eventid, { target, params, refresh, write_again }) {
  const query = { target, params, refresh, write_again };
  /** @type {Resource<Api.Rerun[]>} */
  const reruns = use(address(`${eventPath(eventid)}/restart-preview`, query), { slot: "preview" });
  if (reruns.problem) return fault(reruns.problem.message);
  /** @type {(rerun: Api.Rerun) => Content} */
  function row({ path, left, done, amended, earlier_rows }) {
    const work =
      left === null
        ? "from its start"
        : `${number(left)} left${done ? `; ${number(done)} done already` : ""}`;
    const note = [work, ...amended.map((values) => `with ${values}`), ...earlier_rows].join("; ");
    return h("li.between", null, code(path), h("span.muted", null, note));
  }
  const list = loaded(reruns, (all) => [
    h("ul", { tabindex: 0 }, all.slice(0, PREVIEWED).map(row)),
    all.length > PREVIEWED && h("small", null, `and ${number(all.length - PREVIEWED)} more`),
  ]);
  return h("section.preview", { "aria-label": "What will run" }, h("h3", null, "This will run"), list);
}

/** @type {(event: Api.EventDetail) => Content} */
export function commandDialog(event) {
  const state = dialogState();
  const { verb } = state;
  if (!verb) return null;
  const close = () => document.querySelector("dialog")?.close();
  /** @type {(fields: Record<string, string>) => Promise<void>} */
  async function give({ reason, issuer }) {
    localStorage.setItem("issuer", issuer);
    const { target, params, refresh, write_again, key } = state;
    /** @type {Api.Ordered} */
    const { result, status } = await send(`${eventPath(event.eventid)}/commands`, {
      command: verb,
      target,
      params,
      refresh,
      write_again,
      reason,
      issuer,
      key,
    }).catch((error) => {
      // A refused command keeps its key and its refusal, so the next try is a new command.
      if (asProblem(error).status === 409) state.key = newKey();
      throw error;
    });
    const done = status ? `Done. The event is ${status.toLowerCase()}.` : "Done.";
    toast(result ? done : "The command is stored, and waits for a controller.");
    close();
    reloadAll();
  }
  /** @type {(name: "target" | "params", props: import("../dom.js").Props) => View} */
  const input = (name, props) =>
    h("input", {
      ...props,
      value: state[name],
      oninput: ({ target }) => change(state, { [name]: target.value }),
    });
  return h(
    "dialog",
    {
      "aria-labelledby": "command",
      onclose: () => change(state, closed()),
      drawn: (dialog, isNew) => isNew && dialog instanceof HTMLDialogElement && dialog.showModal(),
    },
    form(
      "form.form",
      (fields) => act(state, () => give(fields)),
      h("h2", { id: "command" }, `${titled(verb)} ${event.eventid}`),
      h("p.muted", null, EFFECTS[verb]),
      (state.target || event.takes_with_target.includes(verb)) && [
        field(
          "Target",
          input("target", {
            list: "paths",
            required: !event.takes.includes(verb),
            placeholder: "The whole event",
          }),
        ),
        h(
          "datalist",
          { id: "paths" },
          event.nodes.slice(0, PREVIEWED).map(({ path }) => h("option", { value: path })),
        ),
      ],
      (verb === "RETRY" || verb === "RESTART") &&
        field("Amend parameters", input("params", { placeholder: "name=value,other=value" })),
      verb === "RESTART" && [
        checkbox("Use today’s definitions", state.refresh, (refresh) => change(state, { refresh })),
        checkbox("Write committed rows again", state.write_again, (write_again) =>
          change(state, { write_again }),
        ),
        preview(event.eventid, state),
      ],
      h(
        "div.row",
        null,
        field("Reason", h("input", { name: "reason", autofocus: true, placeholder: "For the audit trail" })),
        field("Your name", h("input", { name: "issuer", value: localStorage.getItem("issuer") ?? "" })),
      ),
      fault(state.fault),
      h(
        "div.actions",
        null,
        button("Cancel", close),
        h(
          "button.button",
          { class: DRASTIC.includes(verb) ? "danger" : "primary", disabled: state.isBusy },
          titled(verb),
        ),
      ),
    ),
  );
}
