// The form that submits an event.

import {
  act,
  change,
  eventPath,
  go,
  here,
  local,
  mapPath,
  mayAct,
  now,
  param,
  send,
  session,
  use,
} from "../data.js";
import { h } from "../dom.js";
import { ZONE } from "../format.js";
import { graphView } from "../graph.js";
import { button, empty, fault, field, form, heading, link, loaded, select, toast } from "../parts.js";

/** @import { Content } from "../dom.js" */
/** @import { Resource } from "../data.js" */

const ID_CHARS = 200;

/**
 * The parameters that a map gives a default or splits by.
 * @type {(graph: Api.Graph | undefined) => [name: string, value: string][]}
 */
function knownParams(graph) {
  const splits = graph?.maps.flatMap((map) => map.steps.flatMap((step) => step.splitby ?? [])) ?? [];
  return Object.entries({
    ...Object.fromEntries(splits.map((name) => [name, ""])),
    ...graph?.maps[0]?.params,
  });
}

/** @type {(name: string, usual: string, index: number) => Content} */
const paramRow = (name, usual, index) =>
  h(
    "div.pair",
    { key: `${param("map")} ${name}` },
    h("input", {
      name: `name${index}`,
      value: name,
      readonly: name !== "",
      placeholder: "name",
      "aria-label": "Parameter’s name",
    }),
    h("input", {
      name: `value${index}`,
      placeholder: usual,
      "aria-label": name ? `Value of ${name}` : "Parameter’s value",
    }),
  );

/** @type {(fields: Record<string, string>, known: number) => Promise<void>} */
async function submit(fields, known) {
  const pairs = [];
  for (let index = 0; `name${index}` in fields; index++) {
    const [name, value] = [fields[`name${index}`].trim(), fields[`value${index}`]];
    if (value || (name && index >= known)) pairs.push([name, value]);
  }
  /** @type {Api.Submitted} */
  const { eventid, created } = await send("/events", {
    nodemapid: param("map"),
    eventid: fields.eventid.trim(),
    params: Object.fromEntries(pairs),
    description: fields.description,
    priority: Number(fields.priority),
    weight: Number(fields.weight),
    runat: new Date(fields.runat).toJSON(),
  });
  toast(created ? "Submitted." : "This event was submitted before, and does not run again.");
  go(eventPath(eventid));
}

/** @type {(maps: Api.MapLine[]) => Content} */
function submitForm(maps) {
  if (maps.length === 0)
    return empty("There are no maps yet", link("/editor", "Write or upload one"), " first.");
  // The id is made here, so that sending the form twice starts one event.
  const stamp = new Date(now())
    .toJSON()
    .replace(/[-:]|\..*/g, "")
    .replace("T", "-");
  const state = local("submit", { extra: 1, isBusy: false, fault: "", suffix: `-${stamp}` });
  const map = param("map");
  /** @type {Resource<Api.MapDetail> | null} */
  const detail = map ? use(mapPath(map)) : null;
  const known = knownParams(detail?.data?.graph);
  const rows = [...known, ...Array.from({ length: state.extra }, () => ["", ""])];
  /** @type {[string, string][]} */
  const options = maps.map(({ nodemapid, name }) => [nodemapid, name ? `${nodemapid} (${name})` : nodemapid]);
  const id = map && [...map].slice(0, ID_CHARS - state.suffix.length).join("") + state.suffix;
  const fields = form(
    "form.card.form",
    (fields) => act(state, () => submit(fields, known.length)),
    field(
      "Map",
      select([["", "Choose a map"], ...options], map, (map) => go(here({ map })), { required: true }),
    ),
    fault(detail?.data?.faults.join("\n") ?? ""),
    field(
      "Event id",
      h("input", { name: "eventid", value: id, required: true }),
      "An id runs once, however often it is submitted.",
    ),
    detail?.data &&
      h(
        "fieldset",
        null,
        h("legend", null, "Parameters"),
        h(
          "div.pairs",
          null,
          rows.map(([name, usual], index) => paramRow(name, usual, index)),
        ),
        h(
          "div.between",
          null,
          h("small", null, "A blank keeps the map’s default. Write a list as a;b or 1..12."),
          button("Add", () => change(state, { extra: state.extra + 1 })),
        ),
      ),
    field("Description", h("input", { name: "description" })),
    h(
      "div.row",
      null,
      field("Not before", h("input", { name: "runat", type: "datetime-local" }), `In ${ZONE}`),
      field(
        "Priority",
        h("input", { name: "priority", type: "number", value: "0", required: true }),
        "Higher goes first",
      ),
      field(
        "Weight",
        h("input", { name: "weight", type: "number", value: "1", min: 0, required: true }),
        "Of the capacity",
      ),
    ),
    fault(state.fault),
    h("div.actions", null, h("button.button.primary", { disabled: state.isBusy }, "Submit the event")),
  );
  const drawn = detail ? loaded(detail, ({ graph }) => graphView(graph)) : empty("The map is drawn here");
  return h("div.columns.even", null, fields, h("section.card", null, drawn));
}

export function submitPage() {
  /** @type {Resource<Api.MapLine[]>} */
  const maps = use("/maps");
  return [
    heading("Submit an event", null),
    session() && !mayAct() ? empty("This token may only look") : loaded(maps, submitForm),
  ];
}
