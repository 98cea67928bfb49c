import { expect, inject, test } from "vitest";
import { judge, parseTrace } from "./oracle.ts";
import { replay } from "./replay.ts";

const NO_FAULTS = { early: 0, heldLost: 0, left: 0, wrongDeadline: 0 };

test("a replayed trace loses nothing early, nothing held, and leaves nothing", async () => {
  const text = Array.from({ length: 120 }, (_, n) => `u${n % 6} u${(n + 1) % 6} ${1_000_000 + n * 600}`).join("\r\n");
  const result = await replay(inject("postgresUrl"), parseTrace(`\uFEFF# made up\r\n${text}\r\n`), 1, () => 1);
  expect(result).toMatchObject({ messages: 120, held: 40, faults: NO_FAULTS });
});

test.each([
  ["early", { rowDeletedAt: 1999 }],
  ["early", { keyDeletedAt: 1999 }],
  ["heldLost", { recipient: "held" }],
  ["left", { keyDeletedAt: undefined }],
  ["wrongDeadline", { expiresAt: 2001 }],
])("the oracle counts a message as %s for %o", (fault, change) => {
  const times = {
    askedAt: 999,
    createdAt: 1000,
    answeredAt: 1001,
    expiresAt: 2000,
    rowDeletedAt: 2000,
    keyDeletedAt: 2010,
  };
  const message = { sender: "a", recipient: "b", time: 0, ttlSeconds: 1, ...times, ...change };
  expect(judge([message], new Set(["held"]), 5000).faults).toEqual({ ...NO_FAULTS, [fault]: 1 });
});

test("a malformed trace is refused by its line", () => {
  expect(() => parseTrace("a b 1\na b\n")).toThrow("Line 2");
});
