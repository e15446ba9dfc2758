// What pages are drawn from: the address, the API's answers, and a little state of their own.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const RETRY_MS = 2000;
const PATIENCE_MS = 60000;

/** A search that took more calls than this is not repeated by itself. */
const REPEATED_CALLS = 3;

export class Problem extends Error {
  /** @param {number} status It is 0 if the console did not answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get isOutage() {
    return this.status === 0 || this.status > 500;
  }
}

/** @type {(error: unknown) => Problem} */
export const asProblem = (error) => (error instanceof Problem ? error : new Problem(500, String(error)));

/** @type {(path: string, query?: Query) => string} */
export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text ? `${path}${path.includes("?") ? "&" : "?"}${text}` : path;
}

/** @type {(eventid: string) => string} */
export const eventPath = (eventid) => `/events/${encodeURIComponent(eventid)}`;

/** @type {(nodemapid: string) => string} */
export const mapPath = (nodemapid) => `/maps/${encodeURIComponent(nodemapid)}`;

/** @type {(scheduleid: string) => string} */
export const schedulePath = (scheduleid) => `/schedules/${encodeURIComponent(scheduleid)}`;

/** @type {(name: string) => string} */
export const param = (name) => new URLSearchParams(location.search).get(name) ?? "";

/**
 * This page's address, with these changes.
 * @type {(changes: Query) => string}
 */
export const here = (changes) =>
  address(location.pathname, { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });

/** @type {(url: string) => void} */
export function go(url) {
  const isSamePage = new URL(url, location.href).pathname === location.pathname;
  history[isSamePage ? "replaceState" : "pushState"](null, "", url);
  if (!isSamePage) scrollTo(0, 0);
  redraw();
}

let clockOffset = 0;

/** The database's time, so that durations are right whatever this device's clock says. */
export const now = () => Date.now() + clockOffset;

/** @type {<T>(url: string, options: RequestInit) => Promise<T>} */
async function request(url, options) {
  const signal = AbortSignal.any([
    AbortSignal.timeout(PATIENCE_MS),
    ...(options.signal ? [options.signal] : []),
  ]);
  const response = await fetch(`/api${url}`, { ...options, signal }).catch(() => {
    throw new Problem(0, "the console does not answer");
  });
  if (response.status === 401) location.reload();
  const answer = await response.json().catch(() => null);
  if (!response.ok || !answer) {
    throw new Problem(response.ok ? 0 : response.status, answer?.error ?? "the console does not answer");
  }
  if (answer.now) clockOffset = Date.parse(answer.now) - Date.now();
  return answer;
}

/** @type {<T>(url: string, body: object) => Promise<T>} */
export const post = (url, body) =>
  request(url, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

/**
 * Posts what is to be stored, which must be harmless to repeat. An outage may have swallowed the
 * answer to this request or to an earlier one, so it is never told as a failure.
 * @type {(url: string, body: object) => Promise<any>}
 */
export const send = (url, body) =>
  post(url, body).catch((error) => {
    const { isOutage, status, message } = asProblem(error);
    if (!isOutage) throw error;
    const doubt = message.includes("may be stored") ? message : `${message}, so it may be stored or not`;
    throw new Problem(status, `${doubt}. Pressing the button again does nothing twice.`);
  });

/**
 * An answer of the API that a page shows, kept fresh for as long as it does.
 * @template T
 */
export class Resource {
  /** @type {T | undefined} */
  data;
  /** @type {Problem | undefined} */
  problem;
  /** When `data` came. */
  time = 0;
  isBusy = false;
  url = "";
  /** Milliseconds between refreshes, or 0 for none. */
  every = 0;
  /** For a search: how many items to gather. */
  wanted = 0;
  #calls = 0;
  #ended = 0;
  #aborter = new AbortController();

  /** @param {"anew" | "refresh" | "more"} how */
  async load(how) {
    this.stop();
    this.#aborter = new AbortController();
    const { signal } = this.#aborter;
    const options = { signal, headers: new Headers(how === "refresh" ? { "Rowcall-Refresh": "1" } : {}) };
    this.isBusy = true;
    try {
      if (how !== "more") this.#calls = 1;
      /** @type {T & { items?: unknown[], next?: string | null }} */
      let data = (how === "more" && this.data) || (await request(this.url, options));
      while (data.next && data.items && data.items.length < this.wanted) {
        if (how !== "refresh") this.#show(data);
        /** @type {{ items: unknown[], next: string | null }} */
        const page = await request(address(this.url, { cursor: data.next }), options);
        data = { ...data, items: [...data.items, ...page.items], next: page.next };
        this.#calls += 1;
      }
      this.#show(data);
    } catch (error) {
      if (signal.aborted) return;
      this.problem = asProblem(error);
      if (!this.problem.isOutage) this.data = undefined;
    }
    this.isBusy = false;
    this.#ended = performance.now();
    redraw();
  }

  /** @param {T} data */
  #show(data) {
    this.data = data;
    this.problem = undefined;
    this.time = now();
    redraw();
  }

  refreshIfDue() {
    const every = this.#calls > REPEATED_CALLS ? 0 : this.every;
    const pause = this.problem?.isOutage ? RETRY_MS : every;
    if (pause && !this.isBusy && performance.now() - this.#ended >= pause) this.load("refresh");
  }

  /** @param {number} count */
  more(count) {
    this.wanted += count;
    this.load("more");
  }

  stop() {
    this.#aborter.abort();
  }
}

/** @type {Map<string, Resource<any>>} */
const resources = new Map();
/** @type {Set<string>} */
const used = new Set();

/**
 * The answer at this address below `/api`. Under a `slot`, the last answer stays while that of a
 * new address is on its way. A new `version` loads it again.
 * @type {<T>(url: string, options?: { every?: number, wanted?: number, slot?: string, version?: unknown }) => Resource<T>}
 */
export function use(url, { every = 0, wanted = 0, slot = url, version } = {}) {
  const resource = resources.get(slot) ?? new Resource();
  resources.set(slot, resource);
  used.add(slot);
  resource.every = every;
  if (resource.url !== url || versions.get(resource) !== version) {
    versions.set(resource, version);
    Object.assign(resource, { url, wanted }).load("anew");
  }
  return resource;
}

/** @type {WeakMap<object, unknown>} */
const versions = new WeakMap();

/** After an action. */
export function reloadAll() {
  for (const resource of resources.values()) resource.load("anew");
}

/** Something that is shown, or should be, and cannot be refreshed. */
export const outage = () => [...used].map((slot) => resources.get(slot)).find((it) => it?.problem?.isOutage);

/** @type {() => Api.Session | undefined} */
export const session = () => /** @type {Resource<Api.Session>} */ (use("/session")).data;

export const mayAct = () => session()?.access === "operator";

/** @type {Map<string, any>} */
const locals = new Map();
let localsPath = "";

/**
 * State that lasts until another page is opened.
 * @type {<T extends object>(name: string, initial: T) => T}
 */
export function local(name, initial) {
  if (!locals.has(name)) locals.set(name, initial);
  return locals.get(name);
}

/** @type {<T extends object>(state: T, changes: Partial<T>) => void} */
export function change(state, changes) {
  Object.assign(state, changes);
  redraw();
}

/**
 * Runs an action, and keeps in `state` whether it is under way and why it failed.
 * @type {(state: { isBusy: boolean, fault: string }, action: () => Promise<void>) => Promise<void>}
 */
export async function act(state, action) {
  change(state, { isBusy: true, fault: "" });
  const fault = await action().then(
    () => "",
    (error) => asProblem(error).message,
  );
  change(state, { isBusy: false, fault });
}

let draw = () => {};
let isDrawDue = false;

export function redraw() {
  if (isDrawDue) return;
  isDrawDue = true;
  queueMicrotask(() => {
    isDrawDue = false;
    if (localsPath !== location.pathname) locals.clear();
    localsPath = location.pathname;
    used.clear();
    draw();
    for (const [slot, resource] of resources) {
      if (!used.has(slot) && resources.delete(slot)) resource.stop();
    }
  });
}

/** @type {(drawPage: () => void) => void} */
export function start(drawPage) {
  draw = drawPage;
  setInterval(() => {
    if (!document.hidden) for (const resource of resources.values()) resource.refreshIfDue();
  }, 200);
  redraw();
}
