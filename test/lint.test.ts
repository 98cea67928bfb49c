import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ROOT, scratchFolder, start } from "./support/processes.ts";

const BREACHES = {
  "engine/expiry/upward.ts": ['export { reportOn } from "../reports/status.ts";', "only those above it"],
  "engine/db/blobs/upward.ts": ['export { judge } from "../../expiry/judge.ts";', "only those above it"],
  "engine/holds/source.ts": ['export { hide } from "../sources/messages/expiry.ts";', "by their interface"],
  "engine/holds/one.ts": ['import type { Other } from "./other.ts";\nexport type One = Other[];', "part of a cycle"],
  "engine/holds/other.ts": ['import type { One } from "./one.ts";\nexport type Other = One[];', "part of a cycle"],
  "operator/branch.ts": ['export const isTable = policy.source === "table";', "branch on a source"],
  "engine/sources/table/taken.ts": ["export const rows = keys as Taken;", "Only behindFence"],
  "engine/sources/table/forged.ts": ["export const doomed = rows as Doomed<Row>;", "Only behindFence"],
};

test("the linter refuses an import from below, files that import each other, a branch on a source and a forged verdict", async () => {
  const folder = scratchFolder("lint");
  for (const path of ["biome.json", ".gitignore", "scripts/lint"])
    cpSync(join(ROOT, path), join(folder, path), { recursive: true });
  for (const [path, [code]] of Object.entries(BREACHES)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), `${code}\n`);
  }
  const biome = start(join(ROOT, "node_modules/.bin/biome"), ["lint", "--reporter=github"], { cwd: folder });
  expect(await biome.exited).toBe(1);
  const lines = biome.output().split("\n");
  for (const [path, [, message]] of Object.entries(BREACHES))
    expect(lines.filter((line) => line.includes(path)).join()).toContain(message);
});
