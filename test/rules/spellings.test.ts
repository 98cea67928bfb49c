import * as fc from "fast-check";
import { expect, test } from "vitest";
import { newMessageId, parseMessageId, storeTag } from "../../engine/crypto/messageId.ts";
import { DAY, durationInWords, formatDuration, parseDuration } from "../../engine/rules/duration.ts";
import { instant } from "../../engine/rules/instant.ts";

test.each([
  ["90s", 90_000],
  ["1h30m", 5_400_000],
  ["30D", 30 * DAY],
  ["2w", 14 * DAY],
  ["1y", 366 * DAY],
  ["7y", 2557 * DAY],
  ["0s", 0],
])("%s is %i ms", (text, milliseconds) => expect(parseDuration(text)).toBe(milliseconds));

test.each([
  ["30", '"30d"'],
  ["1M", '"1m" for minutes, or "30d"'],
  ["6mo", '"180d"'],
  ["6 months", '"180d"'],
  ["1.5h", '"1h30m"'],
  ["30 days", '"30d"'],
  ["500ms", "whole numbers"],
  ["-1d", "whole numbers"],
  ["P30D", "whole numbers"],
  ["", "whole numbers"],
  ["1001y", "limit"],
])("%j is refused with the spelling to use", (text, advice) => expect(() => parseDuration(text)).toThrow(advice));

test("a printed duration reads back the same, and in words shows its unit", () => {
  fc.assert(fc.property(fc.nat(), (seconds) => parseDuration(formatDuration(seconds * 1000)) === seconds * 1000));
  expect(["6m", "25h"].map((text) => durationInWords(parseDuration(text)))).toEqual(["6 minutes", "1 day 1 hour"]);
});

test.each(["2026-01-31T00:00:00Z", " 2026-01-31 00:00:00z ", "2026-01-31T05:30:00.000+05:30"])(
  "%j is one instant",
  (text) => expect(instant("").parse(text)).toBe(Date.UTC(2026, 0, 31)),
);

test.each(["2026-01-31", "2026-01-31T00:00:00", "2026-02-30T00:00:00Z", "01/02/2026", "1769817600"])(
  "%j is refused as an instant",
  (text) => expect(instant("").safeParse(text).error.issues[0].message).toContain("2026-01-31T00:00:00Z"),
);

test("message ids name their store in any letter case, sort by time, and do not repeat", () => {
  fc.assert(
    fc.property(fc.integer({ min: 0, max: 2 ** 47 }), fc.string(), (now, store) => {
      const id = newMessageId(now, store);
      expect(parseMessageId(id.toUpperCase())).toEqual({ id, tag: storeTag(store) });
      expect(id < newMessageId(now + 1, store) && id !== newMessageId(now, store)).toBe(true);
      expect(parseMessageId(`${id}\n`)).toBeUndefined();
    }),
  );
});
