// The pieces that pages are built of.

import { eventPath, mapPath, redraw } from "./data.js";
import { h } from "./dom.js";
import { capitalised, time, titled, took } from "./format.js";

/** @import { Content, Props, View } from "./dom.js" */
/** @import { Resource } from "./data.js" */

export const PAGE_ITEMS = 50;

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5";

const ICONS = {
  done: "M3 8.5l3.25 3.25L13 5",
  cross: "M4 4l8 8M12 4l-8 8",
  play: "M5 3.25v9.5L12.5 8z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  stop: "M4 4h8v8H4z",
  alert: "M8 2L1.75 13.25h12.5zM8 6.75v2.5M8 11.25v.01",
  clock: `${RING}M8 4.75V8l2.25 1.5`,
  ring: "M8 3.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9",
  skip: "M3 4l4 4-4 4M9 4l4 4-4 4",
  barred: `${RING}M3.75 12.25l8.5-8.5`,
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  theme: `${RING}v12.5M8 5l3.5-2M8 8.5l5.5-3M8 12l6-3.25`,
};

/**
 * Each status has a shape as well as a colour, and is also spelt out.
 * @type {Record<string, [tone: string, icon: keyof typeof ICONS]>}
 */
const STATUSES = {
  COMPLETED: ["good", "done"],
  ENABLED: ["good", "done"],
  FAULTY: ["bad", "cross"],
  DISABLED: ["idle", "pause"],
  LIVE: ["good", "done"],
  RUNNING: ["busy", "play"],
  FAILED: ["bad", "cross"],
  REJECTED: ["bad", "barred"],
  TIMEDOUT: ["bad", "clock"],
  LOST: ["bad", "alert"],
  HELD: ["warn", "alert"],
  UNSERVED: ["warn", "alert"],
  SILENT: ["warn", "alert"],
  BLOCKED: ["warn", "alert"],
  LATE: ["warn", "clock"],
  SUSPENDED: ["warn", "pause"],
  DRAINING: ["warn", "pause"],
  STOPPED: ["warn", "stop"],
  IGNORED: ["warn", "skip"],
  SKIPPED: ["idle", "skip"],
  ABANDONED: ["idle", "barred"],
  WAITING: ["idle", "clock"],
};

/** @type {(status: string) => string} */
export const tone = (status) => STATUSES[status]?.[0] ?? "idle";

/** @type {(name: keyof typeof ICONS) => View} */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

/** @type {(status: string) => View} */
export const statusIcon = (status) => icon(STATUSES[status]?.[1] ?? "ring");

/** @type {(status: string) => View} */
export const badge = (status) =>
  h(
    "span.badge",
    { class: tone(status) },
    statusIcon(status),
    status === "TIMEDOUT" ? "Timed out" : titled(status),
  );

/** @type {(href: string, ...content: Content[]) => View} */
export const link = (href, ...content) => h("a", { href }, content);

/** @type {(label: Content, onclick: () => void, props?: Props) => View} */
export const button = (label, onclick, props) =>
  h("button.button", { type: "button", onclick, ...props }, label);

/** @type {(title: Content, subtitle: Content, ...actions: Content[]) => View} */
export const heading = (title, subtitle, ...actions) =>
  h(
    "header.heading",
    null,
    h("div", null, h("h1", { tabindex: -1 }, title), subtitle && h("p.subtitle", null, subtitle)),
    h("div.actions", null, actions),
  );

/** @type {(title: Content, aside: Content, ...content: Content[]) => View} */
export const card = (title, aside, ...content) =>
  h("section.card", null, h("header", null, h("h2", null, title), h("div.aside", null, aside)), content);

/** @type {(title: string, ...help: Content[]) => View} */
export const empty = (title, ...help) => h("div.empty", null, h("strong", null, title), h("p", null, help));

/** @type {(status: string, ...content: Content[]) => View} */
export const notice = (status, ...content) =>
  h(
    "div.notice",
    { class: tone(status), role: tone(status) === "bad" ? "alert" : null },
    statusIcon(status),
    h("div", null, content),
  );

/** @type {(message: string) => Content} */
export const fault = (message) => message && notice("FAILED", capitalised(message));

/** @type {(text: string) => View} */
export const code = (text) => h("code", null, text);

/** @type {(pairs: [Content, Content][]) => View} */
export const facts = (pairs) =>
  h(
    "dl.facts",
    null,
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );

/** @type {(label: string, control: View, hint?: Content) => View} */
export const field = (label, control, hint) =>
  h("div.field", null, h("label", null, h("span", null, label), control), hint && h("small", null, hint));

/** @type {(label: string, checked: boolean, set: (checked: boolean) => void) => View} */
export const checkbox = (label, checked, set) =>
  h(
    "label.check",
    null,
    h("input", { type: "checkbox", checked, onchange: ({ target }) => set(target.checked) }),
    label,
  );

/** @type {(options: [value: string, label: string][], value: string, set: (value: string) => void, props?: Props) => View} */
export const select = (options, value, set, props) =>
  h(
    "select",
    { ...props, key: String(options.length), value, onchange: ({ target }) => set(target.value) },
    options.map(([value, label]) => h("option", { value }, label)),
  );

/**
 * A form whose fields are handed over by name.
 * @type {(selector: string, submit: (fields: Record<string, string>) => void, ...content: Content[]) => View}
 */
export const form = (selector, submit, ...content) =>
  h(
    selector,
    {
      onsubmit(event) {
        event.preventDefault();
        submit(
          Object.fromEntries([...new FormData(event.target)].map(([name, value]) => [name, String(value)])),
        );
      },
    },
    content,
  );

/**
 * Shares of a whole, side by side. The numbers always stand beside it in words.
 * @type {(...shares: [tone: string, share: number][]) => View}
 */
export const meter = (...shares) =>
  h(
    "span.meter",
    { "aria-hidden": "true" },
    shares.map(
      ([name, share]) =>
        share > 0 && h("span", { class: name, style: { width: `${Math.min(share, 1) * 100}%` } }),
    ),
  );

/**
 * A column's class says how it behaves on a narrow screen, where rows wrap.
 * @type {(columns: [title: string, kind?: string][], rows: Content[][]) => View}
 */
export const table = (columns, rows) =>
  h(
    "table",
    null,
    h(
      "thead",
      null,
      h(
        "tr",
        null,
        columns.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title)),
      ),
    ),
    h(
      "tbody",
      null,
      rows.map((cells) =>
        h(
          "tr",
          null,
          cells.map((cell, at) => h("td", { class: columns[at][1] }, cell)),
        ),
      ),
    ),
  );

/** @type {(events: Api.EventLine[]) => View} */
export const eventTable = (events) =>
  table(
    [
      ["Status", "tight"],
      ["Event", "main"],
      ["Map", "name"],
      ["Started", "tight muted"],
      ["Took", "tight muted right"],
    ],
    events.map((event) => [
      badge(event.concern ?? event.status),
      [
        h("a.strong", { href: eventPath(event.eventid) }, event.eventid),
        event.remark && h("div.remark", { title: event.remark }, event.remark),
        !event.concern &&
          event.status === "RUNNING" &&
          event.share_done !== null &&
          meter(["busy", event.share_done]),
      ],
      h("a.muted", { href: mapPath(event.nodemapid) }, event.nodemapid),
      time(event.starttime),
      took(event),
    ]),
  );

/**
 * What is drawn from a resource, or why there is nothing yet.
 * @type {<T>(resource: Resource<T>, draw: (data: T) => Content) => Content}
 */
export function loaded({ data, problem }, draw) {
  if (data !== undefined) return draw(data);
  if (!problem) return h("div.empty.loading", { role: "status" }, "Loading…");
  if (problem.isOutage)
    return empty("Nothing can be shown yet", "This page fills by itself once the outage ends.");
  return empty(problem.status === 404 ? "Not found" : "This cannot be shown", capitalised(problem.message));
}

/**
 * The items of a search, with a way to get more.
 * @type {<T>(resource: Resource<{ items: T[], next: string | null }>, none: Content, draw: (items: T[]) => Content) => Content}
 */
export const searched = (resource, none, draw) =>
  loaded(resource, ({ items, next }) => [
    items.length > 0 ? draw(items) : !next && none,
    next &&
      h(
        "footer",
        null,
        resource.isBusy && items.length < resource.wanted
          ? h("span.muted", { role: "status" }, "Searching further back…")
          : button("Show more", () => resource.more(PAGE_ITEMS)),
      ),
  ]);

const TOAST_MS = 6000;
let toastText = "";
let toastTimer = 0;

/** @type {(text: string) => void} */
export function toast(text) {
  toastText = text;
  clearTimeout(toastTimer);
  if (text) toastTimer = setTimeout(() => toast(""), TOAST_MS);
  redraw();
}

export const toasts = () => h("div.toasts", { role: "status" }, toastText && h("div.toast", null, toastText));
