// One event: how it stands, what to do about it, and tabs for all the rest.

import { address, eventPath, here, mapPath, mayAct, param, use } from "../data.js";
import { h } from "../dom.js";
import { capitalised, count, duration, number, plain, time, took } from "../format.js";
import { graphView } from "../graph.js";
import { badge, card, code, heading, link, loaded, meter, notice } from "../parts.js";
import { commandButton, commandDialog } from "./commands.js";
import { logAddress, logsView } from "./logs.js";
import { stepPanel } from "./step.js";
import { attemptsView, auditView, skippedView, valuesView } from "./tables.js";
import { timelineView } from "./timeline.js";

/** @import { Content } from "../dom.js" */
/** @import { Resource } from "../data.js" */

const SHOWN_FAILURES = 3;
const SHOWN_CHUNKS = 8;

/** @type {(event: Api.EventDetail) => Content} */
function graphTab(event) {
  /** @type {Resource<Api.Graph>} */
  const graph = use(`${eventPath(event.eventid)}/graph`, { version: event.planid });
  const node = event.nodes.find((node) => node.path === param("step"));
  return h(
    "div.beside",
    null,
    loaded(graph, (graph) => graphView(graph, event.nodes)),
    node && stepPanel(event, node),
  );
}

/** @type {Record<string, [string, (event: Api.EventDetail) => Content]>} */
const TABS = {
  "": ["Graph", graphTab],
  timeline: ["Timeline", timelineView],
  logs: ["Logs", logsView],
  attempts: ["Attempts", attemptsView],
  values: ["Parameters and outputs", valuesView],
  skipped: ["Skipped records", skippedView],
  audit: ["Audit trail", auditView],
};

/** @type {(failure: Api.Failure) => Content} */
const failureView = (failure) =>
  h(
    "div.failure",
    null,
    h(
      "div.between",
      null,
      h(
        "p",
        null,
        h("strong", null, failure.target),
        failure.lost ? " was lost" : " failed",
        failure.attempt && ` in attempt ${failure.attempt}`,
        failure.message && `: ${failure.message}`,
      ),
      failure.attempt && link(logAddress(failure.target), "Read the log"),
    ),
    failure.output && h("pre", null, plain(failure.output)),
  );

/** @type {(event: Api.EventDetail) => Content} */
function trouble(event) {
  const { failures, advice } = event;
  const unserved = event.nodes.find((node) => node.unserved);
  const causes = [
    !failures.some((failure) => event.message?.startsWith(failure.target)) && event.message,
    event.waiting && capitalised(event.waiting),
    unserved && `${unserved.path}: ${unserved.waiting}`,
  ].filter(Boolean);
  if (causes.length + failures.length + advice.length === 0) return null;
  const others = failures
    .slice(SHOWN_FAILURES)
    .map((failure) => [" ", link(logAddress(failure.target), failure.target)]);
  return notice(
    event.concern ?? event.status,
    causes.map((cause) => h("p", null, cause)),
    failures.slice(0, SHOWN_FAILURES).map(failureView),
    others.length > 0 && h("p", null, "Also in trouble:", others),
    failures.some((failure) => failure.lost) &&
      h("p", null, "A lost task may have taken effect. Look before you run it again."),
    mayAct() &&
      advice.length > 0 &&
      h(
        "ul.advice",
        null,
        advice.map(({ command, target, effect }, index) =>
          h(
            "li",
            null,
            commandButton(command, target, { isNamed: true, isFirst: index === 0 }),
            h("span.muted", null, effect),
          ),
        ),
      ),
  );
}

/** @type {(task: Api.Progress) => Content} */
function chunkRow(task) {
  const { read, written, filtered, skipped } = task.counts;
  const pace = [
    task.share_done !== null && `${Math.floor(task.share_done * 100)}%`,
    `${number(task.records_per_second)} records/s`,
    task.seconds_left !== null && `${duration(task.seconds_left * 1000)} left`,
  ];
  const times = Object.entries({
    reading: task.seconds_reading,
    processing: task.seconds_processing,
    writing: task.seconds_writing,
  });
  return h(
    "li",
    null,
    h("div.between", null, code(task.target), h("span", null, pace.filter(Boolean).join(" · "))),
    task.share_done !== null && meter(["busy", task.share_done]),
    h(
      "div.between.muted",
      null,
      h(
        "span",
        null,
        Object.entries({ read, written, filtered, skipped })
          .map(([name, value]) => `${number(value)} ${name}`)
          .join(", "),
      ),
      h("span", null, times.map(([name, seconds]) => `${name} ${duration(seconds * 1000)}`).join(", ")),
    ),
  );
}

/** @type {(event: Api.EventDetail) => Content} */
function subtitle(event) {
  const parts = [
    ["Map ", link(mapPath(event.nodemapid), event.nodemapid)],
    event.starttime && ["Started ", time(event.starttime)],
    event.starttime && `${event.endtime ? "Took" : "Under way for"} ${took(event)}`,
    (event.execution ?? 1) > 1 && `Execution ${event.execution}`,
    event.deadline && [event.late ? "Missed its deadline of " : "Deadline ", time(event.deadline)],
    event.description,
  ];
  return parts.filter(Boolean).map((part) => h("span", null, part));
}

/** @type {(event: Api.EventDetail) => Content} */
function tabs(event) {
  const tab = Object.hasOwn(TABS, param("tab")) ? param("tab") : "";
  const links = Object.entries(TABS).map(([name, [title]]) => {
    const href = here({ tab: name, target: null, execution: null, attempt: null });
    return h("a", { href, "aria-current": name === tab && "page" }, title);
  });
  // On a phone, a link in the notice above would otherwise seem to do nothing.
  const reveal = () => document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest" });
  return h(
    "section.card",
    null,
    h("nav.tabs", { "aria-label": "Views of the event" }, links),
    h("div", { key: tab, drawn: (_, isNew) => isNew && tab && reveal() }, TABS[tab][1](event)),
  );
}

/** @type {(id: string) => Content} */
export function eventPage(id) {
  const url = address(eventPath(id), { brief: true, branch: param("branch") });
  /** @type {Resource<Api.EventDetail>} */
  const resource = use(url, { slot: eventPath(id) });
  const event = resource.data;
  resource.every = event?.endtime || !event ? 5000 : 1000;
  return [
    heading(
      [id, event && badge(event.status), event?.concern && badge(event.concern)],
      event && subtitle(event),
      mayAct() &&
        event?.takes
          .filter((verb) => verb !== "RETRY" || event.concern === "HELD")
          .map((verb) => commandButton(verb, null)),
    ),
    loaded(resource, (event) => [
      trouble(event),
      event.progress.length > 0 &&
        card(
          "Chunk progress",
          count(event.progress.length, "task"),
          h("ul.list", null, event.progress.slice(0, SHOWN_CHUNKS).map(chunkRow)),
        ),
      tabs(event),
      commandDialog(event),
    ]),
  ];
}
