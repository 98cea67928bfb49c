import type { Engine } from "../../expiry/engine.ts";
import type { ActionInWords } from "../../expiry/reporting.ts";
import { durationInWords } from "../../rules/duration.ts";
import { hoursInWords } from "../../rules/hours.ts";
import type { MessagesSpec, PolicySpec } from "../../rules/policy.ts";
import { type RowSelection, servesErasureAlone, type TableSpec } from "../../rules/tablePolicy.ts";

import type { Overruling } from "./overruling.ts";

export interface RuleInWords {
  /** A table's name, or a kind of record. */
  subject: string;
  /** One sentence: what goes, and when. Names from the database are in backticks. */
  summary: string;
  /** Exceptions, and what else goes with it. */
  details: string[];
  /** What an erasure request does under it. Null if it has not opted in. */
  onErasure?: string | null;
}

const AND = new Intl.ListFormat("en-GB");
const OR = new Intl.ListFormat("en-GB", { type: "disjunction" });

/** A policy's spec for someone who has never read a manifest. Every field that changes what goes, or when, is said here. */
export function ruleInWords(
  engine: Engine,
  { messages, external, table, purge, erasure, guard }: PolicySpec,
  overruling: readonly Overruling[] = [],
): RuleInWords {
  const least = overruling.find(({ isWhole }) => isWhole)?.minAge ?? 0;
  const ownAge = (messages ?? external ?? table)?.maxAge ?? 0;
  const rule = table
    ? tableRule({ ...table, maxAge: Math.max(ownAge, least) }, engine.sources.table.guest?.describe(table))
    : messages
      ? messageRule(messages, least)
      : externalRule(Math.max(ownAge, least));
  const purged = table?.purgeId ? `The file that ${code(table.purgeId)} names is` : "Copies are";
  const more = present(
    purge.length > 0 && `${purged} removed from ${AND.format(purge)}.`,
    erasure &&
      !(table && servesErasureAlone(table)) &&
      `An erasure request takes an account's records sooner${table?.archive ? ", from the archive too" : ""}.`,
    guard.maxPerHour !== undefined &&
      `The policy stops rather than destroy more than ${guard.maxPerHour.toLocaleString("en-US")} records in an hour.`,
  );
  const longer = overruling.map(({ name, reason, minAge, isWhole }) => {
    const keeps = `the minimum ${name} keeps ${isWhole ? "them" : "some of them"} for ${durationInWords(minAge)} (${reason})`;
    return isWhole ? `The policy says ${durationInWords(ownAge)}, but ${keeps}.` : `But ${keeps}.`;
  });
  const onRequest = table?.clear ? `Cleared of ${AND.format(Object.keys(table.clear).map(code))}` : "Deleted";
  return { ...rule, details: [...longer, ...rule.details, ...more], onErasure: erasure ? onRequest : null };
}

function code(name: string): string {
  return `\`${name}\``;
}

function present(...sentences: (string | false | undefined)[]): string[] {
  return sentences.filter((sentence) => typeof sentence === "string");
}

function tableRule(spec: TableSpec, { fate, details }: ActionInWords = { fate: "goes", details: [] }): RuleInWords {
  const { name, clock, during, undoFor, scanEvery, subjects, archive } = spec;
  const reach = [...subjects.accounts, ...subjects.conversations, ...subjects.records].map(code);
  return {
    subject: name,
    summary: archive?.target
      ? `A row is moved to the archive target ${code(archive.target)} ${whenInWords(spec)}, and destroyed there after ${durationInWords(archive.keepFor ?? 0)}.`
      : `A row ${fate} ${whenInWords(spec)}.`,
    details: present(
      spec.schemas && `It is the table of that name in every schema like ${code(spec.schemas.like)}.`,
      // With no clock, the condition is when the row goes, and has been said.
      selectionInWords(clock ? spec : { where: spec.where }),
      ...details,
      during && `That happens only ${hoursInWords(during)}.`,
      scanEvery !== undefined &&
        `The table is read every ${durationInWords(scanEvery)}, so a row may stay that much longer.`,
      undoFor !== undefined &&
        `A sealed copy is kept for ${durationInWords(undoFor)} more, so that a mistake can be undone.`,
      reach.length > 0
        ? `A legal hold finds its rows by ${OR.format(reach)}.`
        : "A legal hold finds its rows by the DataMap, or by their foreign keys.",
    ),
  };
}

function whenInWords({ clock, condition, maxAge }: TableSpec): string {
  if (!clock) return condition ? `once ${code(condition)} is true` : "only when an erasure request names its account";
  const time = `the time in ${code(clock.column ?? clock.expression ?? "")}`;
  return maxAge === 0 ? `once ${time} has passed` : `${durationInWords(maxAge)} after ${time}`;
}

/** Which of a table's rows a policy or a minimum means. Undefined if it means all. */
export function selectionInWords({ where, condition }: Pick<RowSelection, "where" | "condition">): string | undefined {
  const tests = [...where.map(testInWords), ...present(condition && `${code(condition)} is true`)];
  return tests.length > 0 ? `This applies only where ${AND.format(tests)}.` : undefined;
}

function testInWords({ column, operator, values = [] }: TableSpec["where"][number]): string {
  // Long lists tend to be ids, which reports do not show.
  const listed = values.length > 5 ? `one of ${values.length} values` : OR.format(values.map((value) => `“${value}”`));
  return `${code(column)} ${{ In: `is ${listed}`, NotIn: `is not ${listed}`, IsNull: "is empty", IsNotNull: "is set" }[operator]}`;
}

function messageRule(
  { maxAge, groupMaxAge, storyMaxAge, afterAllViewed, timer, saving }: MessagesSpec,
  least: number,
): RuleInWords {
  return {
    subject: "Messages",
    summary: `A message is destroyed ${durationInWords(Math.max(maxAge, least))} after it was sent.`,
    details: present(
      least > maxAge && `It is hidden after ${durationInWords(maxAge)}.`,
      groupMaxAge !== maxAge && `In a group it lasts ${durationInWords(groupMaxAge)}.`,
      storyMaxAge !== maxAge && `A story lasts ${durationInWords(storyMaxAge)}.`,
      afterAllViewed !== undefined &&
        `It goes ${afterAllViewed === 0 ? "as soon as" : `${durationInWords(afterAllViewed)} after`} everyone has opened it, if that is sooner.`,
      `Its sender can set a timer from ${durationInWords(timer.min)} to ${durationInWords(timer.max)}.`,
      saving && "It stays while a participant has it saved.",
    ),
  };
}

function externalRule(maxAge: number): RuleInWords {
  return {
    subject: "Content kept elsewhere",
    summary: `An item is purged ${durationInWords(maxAge)} after it was registered, at the latest.`,
    details: [],
  };
}
