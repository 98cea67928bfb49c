import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { generatedFiles } from "../scripts/generate.ts";
import { ROOT } from "./support/processes.ts";

test.each(Object.entries(generatedFiles()))("%s is what `make generate` writes", (path, text) => {
  expect(readFileSync(join(ROOT, path), "utf8")).toBe(text);
});
