// The schedules with their switches, one schedule, and what fires next.

import { calendar } from "../calendar.js";
import { act, eventPath, local, mapPath, mayAct, now, post, reloadAll, schedulePath, use } from "../data.js";
import { h } from "../dom.js";
import { capitalised, count, duration, time } from "../format.js";
import {
  badge,
  card,
  code,
  empty,
  facts,
  fault,
  heading,
  link,
  loaded,
  notice,
  table,
  toast,
} from "../parts.js";

/** @import { Content } from "../dom.js" */
/** @import { Resource } from "../data.js" */

const NEXT_SHOWN = 5;

/** @type {() => Resource<Api.Schedule[]>} */
const useSchedules = () => use("/schedules", { every: 5000 });

const switching = () => local("switch", { isBusy: false, fault: "" });

const none = () =>
  empty("There are no schedules", "Write one as ", code("[schedules.NAME]"), " in a map file.");

/** @type {(schedule: Api.Schedule) => Content} */
function switchOf({ scheduleid, enabled }) {
  async function flip() {
    await post(`${schedulePath(scheduleid)}/switch`, { enabled: !enabled });
    toast(
      enabled
        ? `${scheduleid} is off. Firings that it misses are not made up.`
        : `${scheduleid} is on, and starts from now.`,
    );
    reloadAll();
  }
  return h(
    "button.switch",
    {
      type: "button",
      role: "switch",
      "aria-checked": String(enabled),
      "aria-label": scheduleid,
      disabled: !mayAct(),
      onclick: () => act(switching(), flip),
    },
    h("span"),
    enabled ? "On" : "Off",
  );
}

/** @type {(schedule: Api.Schedule) => string} */
const obstacle = ({ fault, queued, blocked }) =>
  fault ?? [queued > 0 && `${count(queued, "firing")} queued`, blocked].filter(Boolean).join(": ");

/** @type {(schedule: Api.Schedule) => boolean} */
const isStuck = ({ state }) => state === "BLOCKED" || state === "FAULTY";

/** @type {(schedule: Api.Schedule) => Content} */
const lastFiring = ({ last }) =>
  last && (last.status === "PURGED" ? badge(last.status) : link(eventPath(last.eventid), badge(last.status)));

/** @type {(dates: Record<string, string>) => string} */
const businessDate = ({ bizdate, month_end }) => `for ${bizdate}${month_end === "yes" ? ", month end" : ""}`;

/** For the overview. */
export function firesNext() {
  /** @type {(schedule: Api.Schedule) => number} */
  const due = (schedule) => Date.parse(schedule.next[0]?.scheduled_at ?? "") || 0;
  /** @type {(schedule: Api.Schedule) => Content} */
  const row = (schedule) =>
    h(
      "li",
      null,
      h(
        "div.between",
        null,
        h("a.strong", { href: schedulePath(schedule.scheduleid) }, schedule.scheduleid),
        isStuck(schedule) ? badge(schedule.state) : h("span", null, `in ${duration(due(schedule) - now())}`),
      ),
      h(
        "div.remark",
        null,
        isStuck(schedule)
          ? obstacle(schedule)
          : [time(schedule.next[0].scheduled_at), " ", businessDate(schedule.next[0])],
      ),
    );
  /** @type {(all: Api.Schedule[]) => Content} */
  function list(all) {
    const soonest = all
      .filter((it) => it.enabled)
      .sort((a, b) => Number(isStuck(b)) - Number(isStuck(a)) || due(a) - due(b));
    if (soonest.length > 0) return h("ul.list", null, soonest.slice(0, NEXT_SHOWN).map(row));
    return all.length > 0 ? empty("Every schedule is off") : none();
  }
  return card("Fires next", link("/schedules", "Calendar"), loaded(useSchedules(), list));
}

/** @type {(all: Api.Schedule[]) => Content} */
const scheduleTable = (all) =>
  table(
    [
      ["Switch", "tight"],
      ["Schedule", "main"],
      ["Map", "name"],
      ["Cron", "tight"],
      ["Last", "tight"],
      ["Next", "tight"],
    ],
    all.map((schedule) => [
      switchOf(schedule),
      [
        h("a.strong", { href: schedulePath(schedule.scheduleid) }, schedule.scheduleid),
        " ",
        isStuck(schedule) && badge(schedule.state),
        h("div.remark", null, obstacle(schedule) || schedule.note),
      ],
      h("a.muted", { href: mapPath(schedule.nodemapid) }, schedule.nodemapid),
      [code(schedule.cron), h("div.remark", null, schedule.timezone)],
      lastFiring(schedule),
      schedule.enabled &&
        schedule.next[0] && [
          time(schedule.next[0].scheduled_at),
          h("div.remark", null, businessDate(schedule.next[0])),
        ],
    ]),
  );

export function schedulesPage() {
  return [
    heading("Schedules", null),
    fault(switching().fault),
    loaded(useSchedules(), (all) => [
      h("section.card", null, all.length > 0 ? scheduleTable(all) : none()),
      all.length > 0 && calendar(),
    ]),
  ];
}

/** @type {(schedule: Api.Schedule) => Content} */
function details(schedule) {
  const settings = facts([
    ["Map", link(mapPath(schedule.nodemapid), schedule.nodemapid)],
    ["Cron", code(schedule.cron)],
    ["Zone", schedule.timezone],
    ["Calendar", schedule.calendar],
    ["Day rule", schedule.dayrule],
    ["Misfire", schedule.misfire],
    ["Overlap", schedule.overlap],
    ["Parameters", schedule.params && code(schedule.params)],
    ["Last firing", lastFiring(schedule)],
  ]);
  const next = schedule.next.map((dates) =>
    h(
      "li",
      null,
      h("div.between", null, time(dates.scheduled_at), h("span.muted", null, businessDate(dates))),
    ),
  );
  const dropped = schedule.dropped.map((it) =>
    h(
      "li",
      null,
      h(
        "span",
        null,
        time(it.first),
        it.count > 1 && [" to ", time(it.last), `, ${count(it.count, "firing")}`],
      ),
      h("span.muted", null, it.reason),
    ),
  );
  return [
    card("Settings", null, h("div.body", null, settings)),
    next.length > 0 &&
      card(schedule.enabled ? "Next firings" : "If it were on", null, h("ul.list", null, next)),
    dropped.length > 0 && card("Dropped firings", null, h("ul.list", null, dropped)),
  ];
}

/** @type {(id: string) => Content} */
export function schedulePage(id) {
  /** @type {Resource<Api.Schedule>} */
  const resource = use(schedulePath(id), { every: 5000 });
  const { data } = resource;
  return [
    heading([id, data && isStuck(data) && badge(data.state)], null, data && switchOf(data)),
    fault(switching().fault),
    loaded(resource, (schedule) => [
      obstacle(schedule) && notice(isStuck(schedule) ? schedule.state : "WAITING", obstacle(schedule)),
      schedule.note && notice("HELD", capitalised(schedule.note)),
      h("div.columns", null, calendar(id), h("div.stack", null, details(schedule))),
    ]),
  ];
}
