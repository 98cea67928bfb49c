import { expect, test } from "vitest";
import { diagnose } from "../../engine/reports/diagnosis/diagnose.ts";
import { needsPerson } from "../../engine/reports/diagnosis/problem.ts";
import { KINDS } from "../../operator/runtime/kinds.ts";

// The engine cannot import the list of kinds, so the diagnosis has lists of its own.
test.each(KINDS)("a refused $name is a problem, which names and quotes it unless the kind is secret", (kind) => {
  const unmet = [{ type: "Ready", reason: "InvalidSpec", message: "Its own words.", since: 0 }];
  const filed = [{ kind: kind.name, namespace: "chat", name: "its-name", unmet }];
  const problems = diagnose({ now: Date.now(), lagObjective: 1000, stores: [], filed });
  expect(problems.map(needsPerson)).toEqual([true]);
  const shown = ["its-name", "Its own words"].map((text) => JSON.stringify(problems).includes(text));
  expect(shown).toEqual([!kind.secretAs, !kind.secretAs]);
});
