import { cpSync, rmSync } from "node:fs";

// tsc emits code only. A migration that has been renamed must not stay under its old name too.
for (const folder of ["engine/db/migrations", "console/assets"]) {
  rmSync(`dist/${folder}`, { recursive: true, force: true });
  cpSync(folder, `dist/${folder}`, { recursive: true });
}
