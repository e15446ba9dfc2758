// What tasks printed, followed while they run.

import { address, eventPath, go, here, param, use } from "../data.js";
import { h } from "../dom.js";
import { count, plain } from "../format.js";
import { empty, form, loaded, select } from "../parts.js";

/** @import { Content } from "../dom.js" */
/** @import { Resource } from "../data.js" */

/** Whether the reader is at the log's end, and so wants to see what comes. */
let isFollowing = true;

/**
 * The address of a task's log: that of this attempt, or else its latest.
 * @type {(target: string, of?: { execution: number, attempt: number }) => string}
 */
export const logAddress = (target, of) =>
  here({ tab: "logs", target, execution: of?.execution, attempt: of?.attempt });

/** @type {(...controls: Content[]) => Content} */
export const targetFilter = (...controls) =>
  form(
    "form.toolbar",
    ({ target }) => go(here({ target: target.trim(), attempt: null, execution: null })),
    h("input", {
      type: "search",
      name: "target",
      value: param("target"),
      placeholder: "A step or task, such as extract[217]",
      "aria-label": "Step or task",
    }),
    controls,
  );

/** @type {(log: Api.Log, text: string) => Content} */
const logText = (log, text) =>
  h(
    "pre.log",
    {
      key: `${log.target} ${log.execution} ${log.attempt}`,
      tabindex: 0,
      role: "log",
      onscroll(/** @type {{ target: HTMLElement }} */ { target }) {
        isFollowing = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
      },
      drawn(element, isNew) {
        if (isNew || isFollowing) element.scrollTop = element.scrollHeight;
      },
    },
    plain(text),
  );

/** @type {(url: string, log: Api.Log) => Content} */
const wholeLogLink = (url, { target, execution, attempt }) =>
  h(
    "a",
    { href: address(`/api${url}/whole`, { target, execution, attempt }), download: `${target}.log` },
    "Download the whole log",
  );

/** @type {(event: Api.EventDetail) => Content} */
export function logsView(event) {
  const url = `${eventPath(event.eventid)}/logs`;
  const options = { every: event.endtime ? 0 : 1000, version: event.endtime };
  const target = param("target");
  /** @type {Resource<Api.Logs>} */
  const logs = use(
    address(url, { target, execution: param("execution"), attempt: param("attempt") }),
    options,
  );
  const { items = [], shown = null, has_file = false } = logs.data ?? {};
  /** @type {[string, string][]} */
  const choices = items.map((log, index) => [
    String(index),
    `${log.target}, attempt ${log.attempt}${log.execution > 1 ? `, execution ${log.execution}` : ""}`,
  ]);
  const choose = (/** @type {string} */ index) =>
    go(logAddress(items[Number(index)].target, items[Number(index)]));
  const none = empty(
    target ? `${target} has printed nothing` : "No task has printed anything",
    event.endtime
      ? "For a sub-map, name a task inside it. How each attempt ended is under Attempts."
      : "Output shows here as it comes.",
  );
  return [
    targetFilter(
      shown !== null && [
        select(choices, String(shown), choose, { "aria-label": "Log" }),
        h("span.muted", null, count(items[shown].size, "byte"), !event.endtime && " · live"),
        has_file && wholeLogLink(url, items[shown]),
      ],
    ),
    loaded(logs, ({ text }) => (shown === null ? none : logText(items[shown], text))),
  ];
}
