import { execFileSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { ROOT, scratchFolder } from "./processes.ts";

const LAST_RELEASE = "0fcda3f";

/** Takes the last release out of git, and returns the path of its `lapse`. The caller removes `folder`. */
export function checkOutRelease() {
  const folder = scratchFolder("released");
  const archive = execFileSync("git", ["archive", LAST_RELEASE], { cwd: ROOT, maxBuffer: 2 ** 28 });
  execFileSync("tar", ["-x", "-C", folder], { input: archive });
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"));
  return { folder, program: join(folder, "cli/main.ts") };
}
