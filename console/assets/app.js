// The frame around every page, and which page an address shows.

import { go, mayAct, outage, redraw, session, start } from "./data.js";
import { h, render } from "./dom.js";
import { eventPage } from "./event/page.js";
import { capitalised, when, ZONE } from "./format.js";
import { editorPage } from "./pages/editor.js";
import { eventsPage } from "./pages/events.js";
import { mapPage, mapsPage } from "./pages/maps.js";
import { overviewPage } from "./pages/overview.js";
import { schedulePage, schedulesPage } from "./pages/schedules.js";
import { submitPage } from "./pages/submit.js";
import { button, empty, icon, link, notice, toasts } from "./parts.js";

/** @import { Content } from "./dom.js" */

/**
 * By the first step of the path: the title, the tab that it is under, and the pages without and with an id.
 * @type {Record<string, [string, string, () => Content, ((id: string) => Content)?]>}
 */
const SECTIONS = {
  "": ["Overview", "", overviewPage],
  events: ["Events", "events", eventsPage, eventPage],
  maps: ["Maps", "maps", mapsPage, mapPage],
  schedules: ["Schedules", "schedules", schedulesPage, schedulePage],
  submit: ["Submit an event", "events", submitPage],
  editor: ["Map editor", "maps", editorPage],
};

const notFound = () => empty("There is no such page", link("/", "Go to the overview"));

/** @type {() => [title: string, tab: string | null, content: Content]} */
function page() {
  const [, section, id] = location.pathname.split("/");
  if (!Object.hasOwn(SECTIONS, section)) return ["Not found", null, notFound()];
  const [title, tab, plain, withId] = SECTIONS[section];
  if (!id) return [title, tab, plain()];
  const name = new URLSearchParams(`id=${id.replace(/[+&]/g, encodeURIComponent)}`).get("id") ?? "";
  return [name, tab, withId?.(name) ?? notFound()];
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if (localStorage.getItem("theme")) localStorage.removeItem("theme");
  else localStorage.setItem("theme", system === "dark" ? "light" : "dark");
  redraw();
}

/** @type {(current: string | null) => Content} */
function bar(current) {
  const tabs = Object.entries(SECTIONS).filter(([section, [, tab]]) => section === tab);
  return h(
    "header.bar",
    null,
    h(
      "a.brand",
      { href: "/" },
      h("img", { src: "/assets/icon.svg", alt: "", width: 24, height: 24 }),
      "Rowcall",
    ),
    h(
      "nav",
      { "aria-label": "Sections" },
      tabs.map(([section, [title]]) =>
        h("a", { href: `/${section}`, "aria-current": section === current && "page" }, title),
      ),
    ),
    h(
      "div.actions",
      null,
      session() &&
        (mayAct()
          ? h("a.button.primary", { href: "/submit" }, "Submit")
          : h("span.badge.idle", null, "View only")),
      button(icon("theme"), switchTheme, { class: "quiet", "aria-label": "Switch between light and dark" }),
      h("form", { method: "post", action: "/logout" }, h("button.button.quiet", null, "Log out")),
    ),
  );
}

function outageNotice() {
  const stale = outage();
  if (!stale?.problem) return null;
  const age = stale.data === undefined ? "" : `This is how things stood at ${when(stale.time)}. `;
  return notice(
    "LOST",
    h("strong", null, capitalised(stale.problem.message)),
    h("p", null, `${age}The page keeps trying.`),
  );
}

let drawnPath = location.pathname;

function draw() {
  const [title, tab, content] = page();
  const about = session();
  document.title = `${title} · Rowcall`;
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
  render(document.getElementById("app") ?? document.body, [
    h("a.skip", { href: "#main" }, "Skip to the content"),
    bar(tab),
    h("main", { id: "main", key: location.pathname }, outageNotice(), content),
    h(
      "footer.about",
      null,
      h("span", null, `Times in ${ZONE}`),
      about && [h("span", null, about.database), h("span", null, `Rowcall ${about.version}`)],
      link("/api/openapi.json", "API"),
    ),
    toasts(),
  ]);
  // The link that had the focus is gone, and a screen reader should hear where it now is.
  if (drawnPath !== location.pathname) document.querySelector("h1")?.focus({ preventScroll: true });
  drawnPath = location.pathname;
}

document.addEventListener("click", (event) => {
  const href = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (href && isPlain && href.startsWith("/") && !href.startsWith("/api/")) {
    event.preventDefault();
    go(href);
  }
});
addEventListener("popstate", redraw);
addEventListener("resize", redraw);
start(draw);
