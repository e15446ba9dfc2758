// Bar charts. Each bar says in words what it shows.

import { eventPath } from "./data.js";
import { h } from "./dom.js";
import { duration, elapsed, titled, when } from "./format.js";
import { statusIcon, tone } from "./parts.js";

/** @import { Content, View } from "./dom.js" */

/** @typedef {{ label: string, parts: [tone: string, value: number][], href?: string, mark?: Content }} Bar */

/** @type {(bar: Bar) => number} */
const total = (bar) => bar.parts.reduce((sum, [, value]) => sum + value, 0);

/** @type {(bars: Bar[], selector?: string) => View} */
function plot(bars, selector = "div.bars") {
  const most = Math.max(1, ...bars.map(total));
  const drawn = bars.map(({ label, parts, href, mark }) =>
    h(
      href ? "a" : "span",
      { href, title: label, "aria-label": href && label },
      parts.map(
        ([name, value]) =>
          value > 0 && h("span", { class: name, style: { height: `${(value / most) * 100}%` } }),
      ),
      mark,
    ),
  );
  return h(selector, null, drawn);
}

/** @type {(bars: Bar[], scale: (most: number) => string, ends: [string, string]) => View} */
export const barChart = (bars, scale, ends) =>
  h(
    "div.chart",
    null,
    h("div.axis", null, scale(Math.max(0, ...bars.map(total)))),
    plot(bars),
    h(
      "div.axis",
      null,
      ends.map((end) => h("span", null, end)),
    ),
  );

/**
 * A bar for each of these events that has ended, oldest first.
 * @type {(events: Api.EventLine[]) => Bar[]}
 */
export const durationBars = (events) =>
  events
    .filter((event) => event.endtime)
    .toReversed()
    .map((event) => ({
      label: `${event.eventid}: ${titled(event.status)} after ${duration(elapsed(event))}, ${when(event.starttime ?? 0)}`,
      parts: [[tone(event.status), Math.max(1, elapsed(event))]],
      href: eventPath(event.eventid),
      mark: event.status !== "COMPLETED" && h("i", { class: tone(event.status) }, statusIcon(event.status)),
    }));

/** @type {(bars: Bar[]) => View} */
export const sparkline = (bars) =>
  plot(
    bars.map(({ label, parts }) => ({ label, parts })),
    "div.bars.spark",
  );
