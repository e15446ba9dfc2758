// The panel for the step that is chosen in the graph.

import { go, here, mayAct, param } from "../data.js";
import { h } from "../dom.js";
import { number, time, took } from "../format.js";
import { isWithin, shownStatus, splitMeter, tally } from "../graph.js";
import { badge, facts, field, form, icon } from "../parts.js";
import { commandButton } from "./commands.js";
import { logAddress } from "./logs.js";

/** @import { Content } from "../dom.js" */

/**
 * The statuses of a step for which each command can make sense. The controller has the last word.
 * @type {Record<string, string[]>}
 */
const APT = {
  RETRY: ["HELD", "RUNNING"],
  KILL: ["RUNNING"],
  SKIP: ["PENDING", "RUNNING", "HELD", "FAILED", "STOPPED"],
  RESTART: ["COMPLETED", "FAILED", "HELD", "IGNORED", "SKIPPED", "STOPPED"],
};

/** @type {(event: Api.EventDetail, target: string, isApt: (verb: string) => boolean) => Content} */
const commands = (event, target, isApt) =>
  mayAct() &&
  Object.keys(APT)
    .filter((verb) => event.takes_with_target.includes(verb) && isApt(verb))
    .map((verb) => commandButton(verb, target));

/** @type {(target: string) => Content} */
const logLink = (target) => h("a.button", { href: logAddress(target) }, "Log");

/** @type {(title: string, total: number, rows: Content[]) => Content} */
const section = (title, total, rows) =>
  rows.length > 0 && [
    h(
      "h3",
      null,
      title,
      total > rows.length && h("span.muted", null, ` · ${rows.length} of ${number(total)}`),
    ),
    h("ul.tasks", null, rows),
  ];

/** @type {(event: Api.EventDetail, node: Api.Node) => Content} */
function branches(event, node) {
  /** @type {(branch: string) => string} */
  const opened = (branch) => here({ branch, step: node.path });
  const rows = [...new Set([...node.branches, ...node.first_targets])].map((branch) => {
    const inside = event.nodes.filter((it) => isWithin(it.path, branch)).map(shownStatus);
    const status = ["FAILED", "HELD", "UNSERVED", "RUNNING", "STOPPED"].find((word) => inside.includes(word));
    const current = isWithin(param("branch"), branch) && "true";
    return h(
      "li.between",
      null,
      h("a", { href: opened(branch), "aria-current": current }, branch),
      status && badge(status),
    );
  });
  const find = form(
    "form",
    ({ value }) => go(opened(`${node.path}[${value.trim().replace(/[/[\]\\]/g, "\\$&")}]`)),
    field(
      "Show the branch of",
      h("input", { name: "value", required: true, placeholder: "A value, then Enter" }),
    ),
  );
  return [section("Branches", node.total, rows), node.total > rows.length && find];
}

/** @type {(event: Api.EventDetail, node: Api.Node) => Content} */
export function stepPanel(event, node) {
  const isCounted = node.split && node.starttime !== null;
  const failed = event.failures.filter((failure) => node.split && failure.path === node.path);
  const failedRows = failed.map(({ target, message }) =>
    h(
      "li",
      null,
      h("strong", null, target),
      h("p.remark", { title: message }, message),
      h(
        "div.actions",
        null,
        logLink(target),
        commands(event, target, (verb) => verb !== "KILL"),
      ),
    ),
  );
  const runningRows = node.tasks.map(({ target, server, attempt, starttime }) =>
    h(
      "li",
      null,
      node.split && h("strong", null, target),
      h("p.remark", null, `Attempt ${attempt} on ${server}, for ${took({ starttime, endtime: null })}`),
      node.split &&
        h(
          "div.actions",
          null,
          logLink(target),
          commands(event, target, (verb) => verb === "KILL"),
        ),
    ),
  );
  return h(
    "aside.panel",
    {
      key: node.path,
      "aria-label": `Step ${node.path}`,
      drawn: (panel, isNew) => isNew && panel.firstElementChild?.scrollIntoView({ block: "nearest" }),
    },
    h(
      "div.between",
      null,
      h("h2", null, node.path),
      h("a.button.quiet", { href: here({ step: null }), "aria-label": "Close" }, icon("cross")),
    ),
    facts([
      ["Status", badge(shownStatus(node))],
      ["Alias", node.alias],
      [node.submap ? "Map" : "Task", node.name],
      ["Done", isCounted && [tally(node), splitMeter(node)]],
      ["Started", time(node.starttime)],
      ["Took", took(node)],
      ["Waiting", node.waiting],
      ["Message", node.message],
    ]),
    h(
      "div.actions",
      null,
      !node.submap && node.starttime && logLink(node.path),
      node.starttime && h("a.button", { href: here({ tab: "attempts", target: node.path }) }, "Attempts"),
      commands(event, node.path, (verb) => APT[verb].includes(node.status)),
    ),
    section("Failed tasks", node.failed, failedRows),
    section("Running", node.running, runningRows),
    node.submap && isCounted && branches(event, node),
  );
}
