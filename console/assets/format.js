// Numbers, times and durations as people read them, in the viewer's zone.

import { now } from "./data.js";
import { h } from "./dom.js";

/** @import { Content } from "./dom.js" */

const NUMBERS = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const SHORT_CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" });

export const ZONE = FULL.resolvedOptions().timeZone;

/** @type {(value: number) => string} */
export const number = (value) => NUMBERS.format(value);

/** @type {(value: number, noun: string) => string} */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {(text: string) => string} */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @type {(word: string) => string} */
export const titled = (word) => capitalised(word.toLowerCase());

/** @type {(time: string | number) => string} */
export const clock = (time) => SHORT_CLOCK.format(new Date(time));

/**
 * With as much of the date as differs from today's.
 * @type {(time: string | number) => string}
 */
export function when(time) {
  const [date, today] = [new Date(time), new Date(now())];
  if (date.toDateString() === today.toDateString()) return CLOCK.format(date);
  return `${(date.getFullYear() === today.getFullYear() ? DAY : DATE).format(date)}, ${clock(time)}`;
}

/** @type {(instant: string | null) => Content} */
export const time = (instant) =>
  instant && h("time", { datetime: instant, title: FULL.format(new Date(instant)) }, when(instant));

/**
 * In its two largest units.
 * @type {(millis: number) => string}
 */
export function duration(millis) {
  const seconds = Math.floor(millis / 1000);
  /** @type {(unit: number, name: string, small: number, smallName: string) => string} */
  const two = (unit, name, small, smallName) =>
    `${Math.floor(seconds / unit)}${name} ${String(Math.floor((seconds % unit) / small)).padStart(2, "0")}${smallName}`;
  if (seconds < 1) return `${Math.max(0, Math.round(millis))}ms`;
  if (seconds < 60) return `${(millis / 1000).toFixed(1)}s`;
  if (seconds < 3600) return two(60, "m", 1, "s");
  return seconds < 86400 ? two(3600, "h", 60, "m") : two(86400, "d", 3600, "h");
}

/** @typedef {{ starttime: string | null, endtime: string | null }} Span */

/**
 * Until its end or, if it has none yet, until now.
 * @type {(span: Span) => number}
 */
export const elapsed = ({ starttime, endtime }) =>
  starttime ? (endtime ? Date.parse(endtime) : now()) - Date.parse(starttime) : 0;

/** @type {(span: Span) => string} */
export const took = (span) => (span.starttime ? duration(elapsed(span)) : "");

/**
 * What a program printed, without the codes that colour a terminal.
 * @type {(text: string) => string}
 */
export const plain = (text) => text.replace(/\p{Cc}(?<![\t\n\r])\[[0-9;?]*[A-Za-z]/gu, "");
