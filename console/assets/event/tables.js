// The tabs of an event that are lists.

import { address, eventPath, go, here, param, use } from "../data.js";
import { h } from "../dom.js";
import { time, titled, took } from "../format.js";
import { badge, checkbox, code, empty, facts, link, PAGE_ITEMS, searched, table } from "../parts.js";
import { logAddress, targetFilter } from "./logs.js";

/** @import { Content } from "../dom.js" */
/** @import { Resource } from "../data.js" */

/** @type {(event: Api.EventDetail) => Content} */
export function attemptsView(event) {
  const failed = param("failed") !== "";
  const url = address(`${eventPath(event.eventid)}/attempts`, { target: param("target"), failed });
  /** @type {Resource<Api.AttemptPage>} */
  const attempts = use(url, { every: event.endtime ? 0 : 2000, wanted: PAGE_ITEMS, version: event.endtime });
  /** @type {(items: Api.Attempt[]) => Content} */
  const rows = (items) =>
    table(
      [
        ["Status", "tight"],
        ["Task", "main"],
        ["Attempt", "tight muted"],
        ["Server", "name muted"],
        ["Started", "tight muted"],
        ["Took", "tight muted right"],
        ["Log", "tight"],
      ],
      items.map((it) => [
        badge(it.status),
        [
          h("strong", null, it.target),
          " ",
          h("span.muted", null, it.name),
          it.message && h("div.remark", { title: it.message }, it.message),
        ],
        `#${it.attempt}${it.execution > 1 ? `, execution ${it.execution}` : ""}`,
        it.server,
        time(it.starttime),
        took(it),
        link(logAddress(it.target, it), "Log"),
      ]),
    );
  return [
    targetFilter(checkbox("Only those that did not complete", failed, (failed) => go(here({ failed })))),
    searched(attempts, empty("No such attempt has ended"), rows),
  ];
}

/** @type {(event: Api.EventDetail) => Content} */
export function valuesView(event) {
  /** @type {(title: string, values: Record<string, string>, none: string) => Content} */
  function list(title, values, none) {
    const pairs = Object.entries(values);
    return h(
      "div",
      null,
      h("h3", null, title),
      pairs.length > 0 ? facts(pairs.map(([name, value]) => [name, code(value)])) : h("p.muted", null, none),
    );
  }
  return h(
    "div.body.columns.even",
    null,
    list("Parameters", event.params, "It has none of its own, beyond its map’s defaults."),
    event.amendments.map(({ params, reach }) => list(`Amended for ${reach}`, params, "")),
    list("Outputs", event.outputs, "No step has given any."),
  );
}

/** @type {(event: Api.EventDetail) => Content} */
export function skippedView(event) {
  /** @type {Resource<Api.SkippedPage>} */
  const skipped = use(`${eventPath(event.eventid)}/skipped`, {
    every: event.endtime ? 0 : 5000,
    wanted: PAGE_ITEMS,
    version: event.endtime,
  });
  /** @type {(record: Api.SkippedRecord) => Content} */
  const row = ({ target, place, cause, record }) =>
    h(
      "li",
      null,
      h("p", null, h("strong", null, target), h("span.muted", null, ` ${place}: `), cause),
      h("pre", null, record),
    );
  const none = empty(
    "No record was skipped",
    "Chunk steps keep here the bad records that their skip_limit lets them pass over.",
  );
  return searched(skipped, none, (items) => h("ul.list", null, items.map(row)));
}

/** @type {(event: Api.EventDetail) => Content} */
export function auditView({ commands }) {
  if (commands.length === 0)
    return empty(
      "No command has been given",
      "Commands from this page, the command line and SQL all show here.",
    );
  return table(
    [
      ["Time", "tight muted"],
      ["Command", "main"],
      ["By", "name"],
      ["Result", "name"],
    ],
    commands
      .toReversed()
      .map((it) => [
        time(it.createtime),
        [
          h("strong", null, titled(it.command)),
          " ",
          it.target && code(it.target),
          " ",
          it.params && code(it.params),
          it.write_again && h("div", null, "Writing committed rows again"),
          it.reason && h("div.muted", null, it.reason),
        ],
        it.issuer,
        it.result === "OK"
          ? badge("COMPLETED")
          : it.result === null
            ? badge("WAITING")
            : [badge("REJECTED"), h("div.muted", null, it.result)],
      ]),
  );
}
