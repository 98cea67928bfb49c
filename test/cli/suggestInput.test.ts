import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runLapse } from "../support/commands.ts";
import { scratchFolder } from "../support/processes.ts";

const JOB = "DELETE FROM visit WHERE at < now() - interval '90 days' AND city <> 'Köln';";

test.each([
  ["Latin-1", Buffer.from(JOB, "latin1"), "Save it as UTF-8"],
  ["UTF-16", Buffer.from(`\uFEFF${JOB}`, "utf16le"), "Save it as UTF-8"],
  ["a script for psql", `\\set ON_ERROR_STOP on\n${JOB}`, "is for psql"],
])("a job that is saved as %s gets no draft, and a message that names the cause", async (_, content, cause) => {
  const file = join(scratchFolder("job"), "job.sql");
  writeFileSync(file, content);
  const refusal = { code: 1, stdout: "", output: expect.stringContaining(cause) };
  expect(await runLapse(["suggest", "--from-sql", file], { env: {} })).toEqual(refusal);
});
