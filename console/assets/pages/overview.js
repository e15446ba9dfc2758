// The first page: what needs a person, and then all else.

import { barChart } from "../charts.js";
import { change, local, mayAct, now, use } from "../data.js";
import { h } from "../dom.js";
import { clock, count, duration, number } from "../format.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  eventTable,
  heading,
  link,
  loaded,
  meter,
  notice,
} from "../parts.js";
import { firesNext } from "./schedules.js";

/** @import { Content, View } from "../dom.js" */
/** @import { Resource } from "../data.js" */
/** @import { Bar } from "../charts.js" */

const SHOWN_SERVERS = 12;

/** @type {(all: Api.Overview, value: number, word: string, status: string) => Content} */
const counted = (all, value, word, status) =>
  value > 0 && link(`/events?status=${status}`, `${number(value)}${value < all.counted ? "" : "+"} ${word}`);

/** @type {(all: Api.Overview) => View} */
function attention(all) {
  const unlisted = all.troubled > all.attention.filter((event) => !event.concern).length;
  if (all.attention.length === 0) {
    return notice(
      "COMPLETED",
      h("strong", null, "Nothing needs a person"),
      h("p", null, "No event is failed, held, late or unserved."),
    );
  }
  const lists = ["Failed", "Stopped", "Rejected"].map((word) =>
    link(`/events?status=${word.toUpperCase()}`, word),
  );
  const ended = `${number(all.troubled)}${all.troubled < all.counted ? "" : "+"} ended badly:`;
  return h("div.urgent", null, card("Needs a person", unlisted && [ended, lists], eventTable(all.attention)));
}

/** @type {(all: Api.Overview) => View} */
function active(all) {
  const help = mayAct()
    ? [link("/submit", "Submit an event"), ", or insert a row in ", code("bt_events"), "."]
    : "";
  return card(
    "Running and waiting",
    [counted(all, all.running, "under way", "RUNNING"), counted(all, all.waiting, "waiting", "WAITING")],
    all.active.length > 0 ? eventTable(all.active) : empty("Nothing else is running", help),
  );
}

/** @type {(minutes: Api.Minute[]) => View} */
function throughput(minutes) {
  const state = local("throughput", { ofEvents: false });
  const noun = state.ofEvents ? "event" : "task";
  /** @type {(minute: Api.Minute) => [number, number]} */
  const ends = (it) =>
    state.ofEvents ? [it.events_completed, it.events_failed] : [it.attempts_completed, it.attempts_failed];
  const bars = minutes.map((minute) => {
    const [good, bad] = ends(minute);
    /** @type {Bar} */
    const bar = {
      label: `${clock(minute.time)}: ${number(good)} completed, ${number(bad)} failed`,
      parts: [
        ["busy", good],
        ["bad", bad],
      ],
    };
    return bar;
  });
  const [good, bad] = [0, 1].map((side) => minutes.reduce((sum, minute) => sum + ends(minute)[side], 0));
  /** @type {(label: string, ofEvents: boolean) => View} */
  const choice = (label, ofEvents) =>
    button(label, () => change(state, { ofEvents }), { "aria-pressed": String(ofEvents === state.ofEvents) });
  return card(
    "Throughput",
    h("div.segments", null, choice("Tasks", false), choice("Events", true)),
    h(
      "div.body",
      null,
      h(
        "p.figure",
        null,
        h("strong", null, number(good)),
        ` completed and ${number(bad)} failed in the last hour`,
      ),
      barChart(bars, (most) => `${count(most, noun)} a minute`, [clock(minutes[0].time), "now"]),
    ),
  );
}

/** @type {(server: Api.Server) => View} */
function serverRow(server) {
  const works = server.role === "taskserver";
  const isGone = server.state === "LOST" || server.state === "SILENT";
  const role = works
    ? `Task server · ${count(server.tasks.length, "task name")}`
    : server.leader
      ? "Controller · leader"
      : "Controller · standby";
  return h(
    "li",
    { title: [`${server.host}, process ${server.pid}`, server.tasks.join(", ")].join("\n") },
    h("div.between", null, h("strong", null, server.name), badge(server.state)),
    h(
      "div.between.muted",
      null,
      h("span", null, role),
      isGone
        ? `heard ${duration(now() - Date.parse(server.heartbeat))} ago`
        : works && `load ${number(server.load)}/${number(server.capacity)}`,
    ),
    works && !isGone && meter(["busy", server.load / server.capacity]),
  );
}

/** @type {(all: Api.Server[]) => View} */
function servers(all) {
  const state = local("servers", { showsAll: false });
  const sorted = all
    .toReversed()
    .sort((a, b) => Number(a.state === "LOST") - Number(b.state === "LOST") || a.role.localeCompare(b.role));
  const shown = state.showsAll ? sorted : sorted.slice(0, SHOWN_SERVERS);
  return card(
    "Servers",
    null,
    all.length > 0
      ? h("ul.list", null, shown.map(serverRow))
      : empty("No process is running", "Start one with ", code("rowcall serve"), "."),
    shown.length < all.length &&
      h(
        "footer",
        null,
        button(`Show all ${all.length}`, () => change(state, { showsAll: true })),
      ),
  );
}

export function overviewPage() {
  /** @type {Resource<Api.Overview>} */
  const overview = use("/overview", { every: 2000 });
  return [
    heading("Overview", null),
    loaded(overview, (all) => [
      !all.servers.some((server) => server.leader && server.state === "LIVE") &&
        notice(
          "HELD",
          h("strong", null, "No controller is leading, so no event moves"),
          h("p", null, "Start ", code("rowcall controller"), " or ", code("rowcall serve"), "."),
        ),
      attention(all),
      h(
        "div.columns",
        null,
        h(
          "div.stack",
          null,
          active(all),
          all.latest.length > 0 &&
            h("div.last", null, card("Latest", link("/events", "All events"), eventTable(all.latest))),
        ),
        h("div.stack", null, firesNext(), throughput(all.minutes), servers(all.servers)),
      ),
    ]),
  ];
}
