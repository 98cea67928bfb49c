import * as fc from "fast-check";
import { expect, test } from "vitest";
import { ErasureIndex } from "../../engine/rules/erasure.ts";
import { hoursSpec, openingAt } from "../../engine/rules/hours.ts";
import { minimumSpec } from "../../engine/rules/minimum.ts";
import { policySpec } from "../../engine/rules/policy.ts";
import { blankPolicy } from "../../engine/rules/rules.ts";
import { verdict } from "../../engine/rules/verdict.ts";
import { checkManifest } from "../../operator/runtime/manifest.ts";
import { rulesWith } from "./arbitraries.ts";

const START = Date.UTC(2020, 0, 1);
const at = (second: number) => START + second * 1000;
const seconds = fc.integer({ min: 1, max: 12 });
const account = fc.constantFrom("alice", "bob", "carol");

const world = fc.record({
  source: fc.constantFrom("messages", "external", "table"),
  madeAt: seconds,
  maxAge: seconds,
  isSaved: fc.boolean(),
  optsIn: fc.boolean(),
  held: fc.array(account, { maxLength: 1 }),
  minimums: fc.array(fc.record({ minAge: seconds, covers: fc.boolean() }), { maxLength: 2 }),
  erasures: fc.array(fc.record({ account, effectiveAt: seconds, hadOptedIn: fc.boolean() }), { maxLength: 2 }),
});

/** The rules as the manual states them, for one instant. Alice made the record, and Bob received it if it is a message. */
function mayDestroy({ source, madeAt, maxAge, isSaved, optsIn, held, minimums, erasures }, now: number) {
  if (held.includes("alice") || (source === "messages" && held.includes("bob"))) return false;
  if (minimums.some(({ minAge, covers }) => covers && now < madeAt + minAge)) return false;
  const isErased = erasures.some(
    (each) => each.account === "alice" && each.hadOptedIn && madeAt <= each.effectiveAt && each.effectiveAt <= now,
  );
  if (optsIn && isErased) return true;
  return now >= madeAt + maxAge && !(source === "messages" && isSaved);
}

function judge({ source, madeAt, maxAge, isSaved, optsIn, held, minimums, erasures }, now: number) {
  const table = { name: "item", clock: { column: "at" } };
  const own = { maxAge: `${maxAge}s`, ...(source === "table" && { ...table, subjects: { accounts: ["owner"] } }) };
  const spec = policySpec.parse({ [source]: own, erasure: optsIn, purge: source === "external" ? ["files"] : [] });
  const policy = {
    ...blankPolicy("chat", "default", source),
    id: 1,
    deleted: false,
    versions: [{ version: 1, inForceAt: 0, spec }],
  };
  const rules = rulesWith(
    held.map((name) => ({ all: false, accounts: [name], conversations: [], records: [], from: null, until: null })),
    {
      minimums: minimums.map(({ minAge, covers }, index) => ({
        name: `m${index}`,
        ...minimumSpec.parse({
          reason: "r",
          minAge: `${minAge}s`,
          [source]: source === "table" ? table : { policies: [covers ? "default" : "other"] },
        }),
      })),
      erasures: new ErasureIndex(
        erasures.map((each, id) => ({
          id,
          accounts: [each.account],
          effectiveAt: at(each.effectiveAt),
          policyIds: [each.hadOptedIn ? 1 : 2],
        })),
      ),
    },
  );
  const record = {
    ...{ source, accounts: source === "messages" ? ["alice", "bob"] : ["alice"], conversations: [], records: [] },
    ...{
      acceptedAt: source === "table" ? null : at(madeAt),
      version: 1,
      kind: "direct",
      savedBy: isSaved ? ["bob"] : [],
    },
    ...{
      ttl: null,
      allOpenedAt: null,
      hiddenAt: null,
      unsavedAt: null,
      deletedAt: null,
      requestedAt: null,
      clockAt: at(madeAt),
    },
    minimumClocks: Object.fromEntries(
      minimums.flatMap(({ covers }, index) => (covers ? [[`m${index}`, at(madeAt)]] : [])),
    ),
    listedBy: erasures.flatMap((each, id) => (each.account === "alice" && madeAt <= each.effectiveAt ? id : [])),
  };
  return verdict(record as never, policy, rules, at(now));
}

test("the verdict takes hold, minimum, erasure and policy in that order", () => {
  const agrees = (rules) => {
    for (let now = 0; now <= 26; now++)
      expect(judge(rules, now).destroyAt <= at(now), `at ${now}`).toBe(mayDestroy(rules, now));
  };
  fc.assert(fc.property(world, agrees), { numRuns: 500 });
});

test("neither a hold nor a minimum changes when a record is hidden", () => {
  fc.assert(
    fc.property(world, (rules) => judge(rules, 0).hideAt === judge({ ...rules, held: [], minimums: [] }, 0).hideAt),
  );
});

test.for([
  [{ from: "22:00", until: "2:00", days: ["friday"] }, "2026-01-03T00:30Z", "2026-01-02T21:00Z", "2026-01-03T01:00Z"],
  [{ from: "22:00", until: "2:00", days: ["FRI"] }, "2026-01-03T01:00Z", "2026-01-09T21:00Z", "2026-01-10T01:00Z"],
  [{ from: "01:00", until: "05:00" }, "2026-03-28T12:00Z", "2026-03-29T00:00Z", "2026-03-29T03:00Z"],
  [{ from: "02:00", until: "03:00" }, "2026-03-28T12:00Z", "2026-03-29T01:00Z", "2026-03-29T02:00Z"],
  [{ from: "02:30", until: "04:00" }, "2026-10-24T12:00Z", "2026-10-25T01:30Z", "2026-10-25T03:00Z"],
  [{ from: "00:00", until: "24:00", days: ["Sun"] }, "2026-07-01T00:00Z", "2026-07-04T22:00Z", "2026-07-05T22:00Z"],
] as const)("the hours %j in Berlin, asked at %s", ([hours, asked, from, until]) => {
  const opening = openingAt(hoursSpec.parse({ ...hours, timeZone: "Europe/Berlin" }), Date.parse(asked));
  expect(opening).toEqual({ from: Date.parse(from), until: Date.parse(until) });
});

test.for([
  ["02:00", "03:00", "07:00", "08:00"],
  ["02:30", "03:15", "07:30", "08:15"],
  ["01:00", "04:00", "06:00", "08:00"],
])("hours from %s until %s open on the night that New York's clocks skip an hour", ([from, until, opens, closes]) => {
  const hours = hoursSpec.parse({ from, until, days: ["Sun"], timeZone: "America/New_York" });
  const night = (time: string) => Date.parse(`2027-03-14T${time}Z`);
  expect(openingAt(hours, night("00:00"))).toEqual({ from: night(opens), until: night(closes) });
});

test.for([
  [{ clear: { ip: null }, cascade: ["line"] }, "cascade cannot go with clear"],
  [{ dropPartitions: true, undoFor: "1d" }, "undoFor cannot go with dropPartitions"],
  [{ stamp: ["at"] }, "stamp needs clear, or a condition"],
  [{ clear: null }, "clear must name columns"],
  [{ clear: {} }, "clear is empty"],
  [{ maxAge: undefined }, "maxAge is required with clock"],
  [{ clock: undefined, maxAge: undefined }, "unless the policy has a condition"],
  [{ purgeId: "file" }, "needs a purge target"],
] as const)("a table with %j is refused, with both fields named", ([fields, words]) => {
  const table = { name: "item", clock: { column: "at" }, maxAge: "1d", subjects: {}, ...fields };
  const { problems } = checkManifest(
    { apiVersion: "lapse.dev/v1", kind: "RetentionPolicy", metadata: { name: "p" }, spec: { table } },
    "chat",
  );
  expect(problems[0].message).toContain(words);
});
