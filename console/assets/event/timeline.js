// When each step ran, and which steps the event's end waited for.

import { go, here, now, param } from "../data.js";
import { h } from "../dom.js";
import { duration, elapsed, number, titled, took } from "../format.js";
import { shownStatus } from "../graph.js";
import { checkbox, empty, statusIcon, tone } from "../parts.js";

/** @import { Content } from "../dom.js" */

const MOST_ROWS = 1000;
const TICKS = [0, 0.25, 0.5, 0.75];

/** @type {(event: Api.EventDetail) => Content} */
export function timelineView(event) {
  const onlyCritical = param("critical") !== "";
  const started = event.nodes.filter((node) => node.starttime && (node.critical || !onlyCritical));
  if (!event.starttime || started.length === 0) return empty("No step has started");
  const start = Date.parse(event.starttime);
  const span = Math.max(1, (event.endtime ? Date.parse(event.endtime) : now()) - start);
  /** @type {(millis: number) => string} */
  const share = (millis) => `${Math.max(0, (millis / span) * 100)}%`;
  /** @type {(node: Api.Node) => Content} */
  function row(node) {
    const status = shownStatus(node);
    const style = {
      "margin-left": share(Date.parse(node.starttime ?? "") - start),
      width: share(elapsed(node)),
    };
    return h(
      "li",
      { class: `${tone(status)} ${node.critical ? "critical" : ""}` },
      h(
        "a",
        { href: here({ tab: null, step: node.path }), title: `${node.path}: ${titled(status)}` },
        statusIcon(status),
        h("span", null, node.path),
        h("span.muted", null, node.alias),
      ),
      h("span.track", null, h("span", { style })),
      h(
        "span.took",
        null,
        node.critical && h("span.diamond", { role: "img", "aria-label": "on the critical path" }),
        took(node),
      ),
      h("span.unseen", null, titled(status)),
    );
  }
  return [
    h(
      "div.toolbar",
      null,
      h(
        "span.muted",
        null,
        h("span.diamond"),
        "The critical path: the steps that the event’s end waited for",
      ),
      checkbox("Only those", onlyCritical, (critical) => go(here({ critical }))),
    ),
    h(
      "ol.timeline",
      null,
      h(
        "li.ticks",
        { "aria-hidden": "true" },
        h("span"),
        h(
          "span.track",
          null,
          TICKS.map((tick) => h("span", null, tick ? duration(span * tick) : "0")),
        ),
        h("span.took", null, duration(span)),
      ),
      started.slice(0, MOST_ROWS).map(row),
    ),
    started.length > MOST_ROWS &&
      h("footer.muted", null, `The first ${number(MOST_ROWS)} of ${number(started.length)} steps.`),
  ];
}
