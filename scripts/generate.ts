import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { chartKindFiles } from "./generators/chartKinds.ts";
import { clientTypesFile } from "./generators/clientTypes.ts";
import { crdFiles } from "./generators/crds.ts";
import { dashboardFile } from "./generators/dashboard.ts";
import { referenceFiles } from "./generators/reference.ts";
import { valuesSchemaFile } from "./generators/valuesSchema.ts";

const GENERATORS = [crdFiles, chartKindFiles, valuesSchemaFile, dashboardFile, referenceFiles, clientTypesFile];

/** The text of every generated file, by its path from the project's root. */
export function generatedFiles(): Record<string, string> {
  return Object.assign({}, ...GENERATORS.map((generate) => generate()));
}

if (import.meta.main) {
  for (const [path, text] of Object.entries(generatedFiles())) {
    const file = join(import.meta.dirname, "..", path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text);
  }
}
