import { roughly, SECOND } from "../engine/rules/duration.ts";
import { type Html, html } from "./html.ts";

const NUMBER = new Intl.NumberFormat("en-US");
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

/** Null stands for a figure that could not be counted. */
export function number(value: number | null): string {
  return value === null ? "Unknown" : NUMBER.format(Math.round(value));
}

export function plural(count: number, one: string, many = `${one}s`): string {
  return `${number(count)} ${count === 1 ? one : many}`;
}

/** To its two largest units, or to the millisecond if it is short. */
export function span(seconds: number): string {
  if (seconds < 60) return `${Number(seconds.toPrecision(2))} s`;
  return roughly(seconds * SECOND);
}

export function size(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toPrecision(3))} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function date(instant: string): string {
  return DATE.format(Date.parse(instant));
}

export function time(instant: string): Html {
  return html`<time datetime="${instant}">${date(instant)}, ${instant.slice(11, 19)} UTC</time>`;
}

/** Lapse's messages put commands in backticks. */
export function withCode(text: string): Html {
  return html`${text.split("`").map((part, index) => (index % 2 === 1 ? html`<code>${part}</code>` : part))}`;
}
