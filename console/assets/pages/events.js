// Searching the events.

import { address, eventPath, go, here, param, use } from "../data.js";
import { h } from "../dom.js";
import { titled } from "../format.js";
import {
  badge,
  card,
  empty,
  eventTable,
  field,
  form,
  heading,
  link,
  notice,
  PAGE_ITEMS,
  searched,
  select,
} from "../parts.js";

/** @import { Content } from "../dom.js" */
/** @import { Resource } from "../data.js" */

const STATUSES = [
  "WAITING",
  "RUNNING",
  "SUSPENDED",
  "FAILED",
  "STOPPED",
  "REJECTED",
  "COMPLETED",
  "ABANDONED",
];
const TYPING_MS = 250;
const WAITING_SHOWN = 5;

let typing = 0;

/**
 * The start of a day in the viewer's zone, or of one so many days later.
 * @type {(day: string, later: number) => string | null}
 */
function midnight(day, later) {
  const date = new Date(`${day}T00:00`);
  date.setDate(date.getDate() + later);
  return date.toJSON();
}

function filters() {
  /** @type {Resource<Api.MapLine[]>} */
  const maps = use("/maps");
  const ids = new Set([...(maps.data ?? []).map((map) => map.nodemapid), param("map")].filter(Boolean));
  /** @type {(name: string, options: [string, string][]) => import("../dom.js").View} */
  const choice = (name, options) =>
    select([["", "Any"], ...options], param(name), (value) => go(here({ [name]: value })));
  /** @type {(name: string) => import("../dom.js").View} */
  const day = (name) =>
    h("input", {
      type: "date",
      value: param(name),
      disabled: param("status") === "WAITING",
      onchange: ({ target }) => go(here({ [name]: target.value })),
    });
  const search = h("input", {
    type: "search",
    name: "q",
    value: param("q"),
    placeholder: "Part of an event’s or a map’s id",
    oninput({ target }) {
      clearTimeout(typing);
      typing = setTimeout(() => target.isConnected && go(here({ q: target.value })), TYPING_MS);
    },
  });
  return form(
    "form.filters",
    ({ q }) => go(here({ q })),
    field("Search", search),
    field(
      "Status",
      choice(
        "status",
        STATUSES.map((status) => [status, titled(status)]),
      ),
    ),
    field(
      "Map",
      choice(
        "map",
        [...ids].map((id) => [id, id]),
      ),
    ),
    field("From", day("from")),
    field("To", day("to")),
  );
}

/**
 * An id leads straight to its event, however far back that is.
 * @type {(id: string, listed: Api.EventLine[]) => Content}
 */
function exactMatch(id, listed) {
  if (!id || listed.some((event) => event.eventid === id)) return null;
  /** @type {Resource<Api.EventDetail>} */
  const { data } = use(address(eventPath(id), { brief: true }));
  return (
    data?.eventid === id &&
    notice("PENDING", "This is the id of ", link(eventPath(id), id), " ", badge(data.status))
  );
}

export function eventsPage() {
  const status = param("status");
  const ids = { q: param("q").trim(), nodemapid: param("map") };
  const days =
    status === "WAITING" ? {} : { from: midnight(param("from"), 0), until: midnight(param("to"), 1) };
  /** @type {Resource<Api.EventPage>} */
  const events = use(address("/events", { ...ids, ...days, status }), { every: 3000, wanted: PAGE_ITEMS });
  /** @type {Resource<Api.EventPage> | null} */
  const waiting =
    status || days.from || days.until
      ? null
      : use(address("/events", { ...ids, status: "WAITING", limit: WAITING_SHOWN }), { every: 3000 });
  const queued = waiting?.data?.items ?? [];
  const none = location.search
    ? empty("No event matches", link("/events", "Clear the filters"))
    : empty("No event has started yet", "An event is one run of a map. See the ", link("/maps", "maps"), ".");
  return [
    heading("Events", null),
    filters(),
    events.data && exactMatch(ids.q, [...events.data.items, ...queued]),
    queued.length > 0 &&
      card(
        "Waiting",
        waiting?.data?.next && link(here({ status: "WAITING" }), "All waiting"),
        eventTable(queued),
      ),
    h("section.card", null, searched(events, none, eventTable)),
  ];
}
