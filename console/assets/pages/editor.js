// Writing or uploading a file of maps, which is checked and drawn before it can be applied.

import {
  act,
  asProblem,
  change,
  go,
  local,
  mapPath,
  mayAct,
  param,
  post,
  send,
  session,
  use,
} from "../data.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { graphView } from "../graph.js";
import { button, card, empty, fault, heading, loaded, notice, select, toast } from "../parts.js";

/** @import { Content } from "../dom.js" */
/** @import { Resource } from "../data.js" */

const TYPING_MS = 350;

const EXAMPLE = `[maps.nightly.steps]
extract = { task = "EXTRACT", splitby = "branch" }
post    = { task = "POST", after = ["extract"] }`;

/**
 * `checked` is the verdict on `checkedText`.
 * @typedef {{ name: string, text: string | null, checked: Api.Checked | null, checkedText: string | null,
 *   version: string | null, shown: string, timer: number, isBusy: boolean, fault: string }} State
 */

/** @type {(state: State, text: string) => void} */
function edit(state, text) {
  async function check() {
    /** @type {Api.Checked} */
    const checked = await post("/checks", { name: state.name, text }).catch((error) => ({
      faults: [asProblem(error).message],
      maps: [],
    }));
    if (state.text === text) change(state, { checked, checkedText: text });
  }
  clearTimeout(state.timer);
  change(state, { text, fault: "", timer: mayAct() ? setTimeout(check, TYPING_MS) : 0 });
}

/**
 * In the encoding that its byte order mark or XML declaration names, or else in UTF-8.
 * @type {(file: File) => Promise<string>}
 */
async function readFile(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const declared = new TextDecoder("latin1")
    .decode(bytes.slice(0, 200))
    .match(/^<\?xml[^>]*encoding=["']([\w-]+)/)?.[1];
  const encoding = { 255: "utf-16le", 254: "utf-16be" }[bytes[0]] ?? declared ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${file.name} is not in ${encoding}; save it as UTF-8`);
  }
}

/** @type {(state: State) => Content} */
function verdict(state) {
  if (!state.checked || !state.text)
    return card(
      "Preview",
      null,
      empty("Nothing to check yet", "Type, paste or upload a map file or job XML."),
    );
  const { faults, maps } = state.checked;
  if (faults.length > 0) {
    return card(
      count(faults.length, "fault"),
      null,
      h(
        "div.body.stack",
        null,
        faults.map((text) => notice("FAILED", text)),
      ),
    );
  }
  const shown =
    maps.find((map) => map.nodemapid === state.shown) ??
    maps.find((map) => map.nodemapid === param("map")) ??
    maps[0];
  /** @type {[string, string][]} */
  const options = maps.map((map) => [map.nodemapid, `${map.nodemapid} (${map.change})`]);
  return card(
    "No faults",
    shown &&
      select(options, shown.nodemapid, (id) => change(state, { shown: id }), { "aria-label": "Map to draw" }),
    shown?.graph ? graphView(shown.graph) : empty("There is no map to draw"),
  );
}

/** @type {(state: State) => Promise<void>} */
async function apply(state) {
  const { name, text, version } = state;
  /** @type {Api.Applied} */
  const { changed } = await send("/maps", { name, text, version, map: param("map") });
  toast(changed ? "Applied. Running events keep their definitions." : "The tables held all of this already.");
  const ids = state.checked?.maps.map((map) => map.nodemapid) ?? [];
  const id = ids.find((id) => id === param("map")) ?? ids[0];
  go(id ? mapPath(id) : "/maps");
}

export function editorPage() {
  const map = param("map");
  /** @type {State} */
  const state = local(`editor ${map}`, {
    name: "",
    text: map ? null : "",
    checked: null,
    checkedText: null,
    version: null,
    shown: "",
    timer: 0,
    isBusy: false,
    fault: "",
  });
  /** @type {Resource<Api.MapFile> | null} */
  const stored = state.text === null ? use(`${mapPath(map)}/file`) : null;
  if (stored?.data && session()) {
    state.version = stored.data.version;
    edit(state, stored.data.text);
  }
  const upload = h("input", {
    type: "file",
    accept: ".toml,.xml",
    onchange: ({ target }) =>
      act(state, async () => {
        const file = target.files?.[0];
        if (!file) return;
        state.name = file.name;
        edit(state, await readFile(file));
        target.value = "";
      }),
  });
  const isSound = state.checkedText === state.text && state.checked?.faults.length === 0;
  const text = h("textarea.source", {
    value: state.text,
    placeholder: EXAMPLE,
    readonly: !mayAct(),
    spellcheck: "false",
    wrap: "off",
    "aria-label": "The file’s text",
    oninput: ({ target }) => edit(state, target.value),
  });
  return [
    heading(
      map || "New map",
      "A map file or job XML. Applying it replaces the maps, schedules and calendars that it names, from the next event on.",
      mayAct() && [
        h("label.button.upload", null, "Upload a file", upload),
        button("Apply", () => act(state, () => apply(state)), {
          class: "primary",
          disabled: !isSound || state.isBusy,
        }),
      ],
    ),
    fault(state.fault),
    stored
      ? loaded(stored, () => null)
      : h("div.columns.even", null, h("section.card", null, text), mayAct() && verdict(state)),
  ];
}
