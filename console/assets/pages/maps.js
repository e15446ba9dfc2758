// The stored maps, and one map with its past durations.

import { barChart, durationBars, sparkline } from "../charts.js";
import { address, change, eventPath, local, mapPath, mayAct, use } from "../data.js";
import { h } from "../dom.js";
import { count, duration, elapsed, time, when } from "../format.js";
import { graphView } from "../graph.js";
import {
  badge,
  card,
  code,
  empty,
  eventTable,
  facts,
  heading,
  link,
  loaded,
  notice,
  searched,
  table,
} from "../parts.js";

/** @import { Content } from "../dom.js" */
/** @import { Resource } from "../data.js" */

const RECENT_EVENTS = 500;
const CHARTED = 40;
const SPARKED = 20;
const LISTED_EVENTS = 10;
const LISTED_MAPS = 300;

/** @type {(events: Api.EventLine[]) => string} */
function usualDuration(events) {
  const times = events.filter((event) => event.status === "COMPLETED").map(elapsed);
  return times.length > 0 ? duration(times.sort((a, b) => a - b)[times.length >> 1]) : "";
}

/** @type {(maps: Api.MapLine[], events: Api.EventLine[]) => Content} */
function mapTable(maps, events) {
  const byMap = Map.groupBy(events, (event) => event.nodemapid);
  return table(
    [
      ["Map", "main"],
      ["Kind", "tight muted"],
      ["Latest event", "tight"],
      ["Durations", "tight"],
      ["Median", "tight muted right"],
    ],
    maps.map((map) => {
      const own = byMap.get(map.nodemapid) ?? [];
      return [
        [
          h("a.strong", { href: mapPath(map.nodemapid) }, map.nodemapid),
          map.name && h("div.remark", null, map.name),
        ],
        map.kind,
        own[0] &&
          h(
            "a.muted",
            { href: eventPath(own[0].eventid) },
            badge(own[0].status),
            " ",
            time(own[0].starttime),
          ),
        own.length > 0 && sparkline(durationBars(own.slice(0, SPARKED))),
        usualDuration(own),
      ];
    }),
  );
}

export function mapsPage() {
  /** @type {Resource<Api.MapLine[]>} */
  const maps = use("/maps", { every: 10000 });
  /** @type {Resource<Api.EventPage>} */
  const recent = use(address("/events", { limit: RECENT_EVENTS }), { every: 10000 });
  const state = local("maps", { text: "" });
  const search = h("input", {
    type: "search",
    placeholder: "Find a map",
    "aria-label": "Find a map",
    oninput: ({ target }) => change(state, { text: target.value }),
  });
  /** @type {(all: Api.MapLine[]) => Content} */
  function list(all) {
    if (all.length === 0)
      return empty(
        "There are no maps yet",
        "Upload a map file or job XML here, or run ",
        code("rowcall apply FILE"),
        ".",
      );
    const found = all.filter((map) =>
      `${map.nodemapid} ${map.name}`.toLowerCase().includes(state.text.toLowerCase()),
    );
    const cut = found.length > LISTED_MAPS && `The first ${LISTED_MAPS} of ${count(found.length, "map")}. `;
    const reach =
      recent.data?.next &&
      `Figures cover the latest ${RECENT_EVENTS} events; a map’s own page looks further back.`;
    return [
      found.length > 0
        ? mapTable(found.slice(0, LISTED_MAPS), recent.data?.items ?? [])
        : empty("No map matches"),
      (cut || reach) && h("footer.muted", null, cut, reach),
    ];
  }
  return [
    heading("Maps", null, search, mayAct() && h("a.button", { href: "/editor" }, "New or upload")),
    h("section.card", null, loaded(maps, list)),
  ];
}

/** @type {(events: Api.EventLine[]) => Content} */
function durations(events) {
  const [bars, usual] = [durationBars(events), usualDuration(events)];
  if (bars.length === 0) return empty("No event has ended yet");
  const ends = [events[events.length - 1], events[0]].map((event) => when(event.starttime ?? 0));
  return h(
    "div.body",
    null,
    usual && h("p.figure", null, h("strong", null, usual), " is the median of those that completed"),
    barChart(bars, duration, [ends[0], ends[1]]),
  );
}

/** @type {(id: string) => Content} */
export function mapPage(id) {
  /** @type {Resource<Api.MapDetail>} */
  const detail = use(mapPath(id));
  /** @type {Resource<Api.EventPage>} */
  const past = use(address("/events", { nodemapid: id, limit: CHARTED }), { every: 5000, wanted: CHARTED });
  const events = past.data?.items ?? [];
  const root = detail.data?.graph.maps[0];
  const params = Object.entries(root?.params ?? {});
  const none = empty("No event of this map has started");
  return [
    heading(
      id,
      root?.name,
      detail.data &&
        h("a.button", { href: address("/editor", { map: id }) }, mayAct() ? "Edit" : "View the file"),
      root && mayAct() && h("a.button.primary", { href: address("/submit", { map: id }) }, "Submit an event"),
    ),
    loaded(detail, ({ graph, faults }) => [
      faults.length > 0 &&
        notice(
          "REJECTED",
          h("strong", null, "Events of this map will be rejected"),
          faults.map((text) => h("p", null, text)),
        ),
      h(
        "div.columns",
        null,
        h("section.card", null, graphView(graph)),
        h(
          "div.stack",
          null,
          card(
            "Past durations",
            null,
            events.length > 0 ? durations(events) : searched(past, none, durations),
          ),
          params.length > 0 &&
            card(
              "Default parameters",
              null,
              h("div.body", null, facts(params.map(([name, value]) => [name, code(value)]))),
            ),
        ),
      ),
      events.length > 0 &&
        card(
          "Latest events",
          link(address("/events", { map: id }), "All events"),
          eventTable(events.slice(0, LISTED_EVENTS)),
        ),
    ]),
  ];
}
