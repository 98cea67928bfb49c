import { chmodSync, rmSync } from "node:fs";
import { scratchFolder } from "./processes.ts";

/** Gives the run a temporary folder of its own, so that nothing outlives it, even from a test that failed. */
export default function setup() {
  const folder = scratchFolder("tests");
  // Under root, Postgres runs as another user.
  chmodSync(folder, 0o1777);
  process.env.TMPDIR = folder;
  return () => rmSync(folder, { recursive: true, force: true });
}
