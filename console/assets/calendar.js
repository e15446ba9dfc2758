// A month of firings, by business date.

import { address, eventPath, here, now, param, schedulePath, use } from "./data.js";
import { h } from "./dom.js";
import { clock, titled } from "./format.js";
import { card, loaded, statusIcon, tone } from "./parts.js";

/** @import { Content } from "./dom.js" */
/** @import { Resource } from "./data.js" */

const MONTH = new Intl.DateTimeFormat(undefined, { month: "long", year: "numeric" });
const WEEKDAY = new Intl.DateTimeFormat(undefined, { weekday: "short" });

/** @type {(date: string) => Date} */
const noon = (date) => new Date(`${date}T12:00`);

/** @type {(date: Date) => string} */
const monthOf = (date) => `${date.getFullYear()}-${String(date.getMonth() + 1).padStart(2, "0")}`;

/** @type {(firing: Api.Firing, isNamed: boolean) => Content} */
const firingView = ({ scheduleid, time, eventid, status }, isNamed) =>
  h(
    "a.firing",
    {
      href: status ? eventPath(eventid) : schedulePath(scheduleid),
      class: tone(status ?? ""),
      title: `${eventid}: ${titled(status ?? "to come")}`,
    },
    statusIcon(status ?? ""),
    h("span", null, clock(time), " ", isNamed ? scheduleid : titled(status ?? "")),
  );

/** @type {(day: Api.Day, isNamed: boolean) => Content} */
function dayView({ date, working, description, firings, more }, isNamed) {
  const day = noon(date);
  const isToday = day.toDateString() === new Date(now()).toDateString();
  const remark = description ?? (working === false ? "Day off" : "");
  return h(
    "li",
    {
      class: `${working === false ? "off" : ""} ${firings.length === 0 && !description ? "blank" : ""}`,
      style: { "grid-column-start": String(day.getDay() || 7) },
      "aria-current": isToday && "date",
    },
    h(
      "div.date",
      null,
      h("strong", null, day.getDate()),
      h("span.weekday", null, WEEKDAY.format(day)),
      h("small", null, remark),
    ),
    firings.map((firing) => firingView(firing, isNamed)),
    more && h("small", null, "and more"),
  );
}

/** @type {(scheduleid?: string) => Content} */
export function calendar(scheduleid) {
  const first = /^2\d{3}-(0[1-9]|1[0-2])$/.test(param("month"))
    ? noon(`${param("month")}-01`)
    : new Date(now());
  /** @type {Resource<Api.Day[]>} */
  const days = use(address("/calendar", { month: monthOf(first), scheduleid }), {
    every: 15000,
    slot: `calendar ${scheduleid}`,
  });
  /** @type {(label: string, months: number) => Content} */
  const turn = (label, months) =>
    h(
      "a.button",
      { href: here({ month: monthOf(new Date(first.getFullYear(), first.getMonth() + months)) }) },
      label,
    );
  // The first of January 2024 was a Monday.
  const weekdays = [1, 2, 3, 4, 5, 6, 7].map((day) =>
    h("li.head", { "aria-hidden": "true" }, WEEKDAY.format(new Date(2024, 0, day))),
  );
  return card(
    MONTH.format(first),
    h("div.actions", null, turn("Earlier", -1), turn("Later", 1)),
    loaded(days, (all) =>
      h(
        "ol.calendar",
        null,
        weekdays,
        all.map((day) => dayView(day, !scheduleid)),
      ),
    ),
    h("footer.muted", null, "Each firing stands on its business date, with its time in your zone."),
  );
}
