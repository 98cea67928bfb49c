// The safeguards that a run can take out, to show that the checker notices.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../support/processes.ts";

/** An edit to the built program, made as it loads. */
export interface Sabotage {
  file: string;
  from: string;
  to: string;
}

const VERDICT = "dist/engine/rules/verdict.js";

const SABOTAGES: Record<string, Sabotage> = {
  recheck: {
    file: "dist/engine/expiry/judge.js",
    from: "({ verdict }) => verdict.destroyAt <= now",
    to: "({ record }) => (record.dueAt ?? 0) <= now",
  },
  veto: { file: "dist/engine/expiry/batch.js", from: "judge(batch, found.records).spared.length === 0", to: "true" },
  fence: { file: "dist/engine/db/rules.sql.js", from: "lapse.fence($1, false)", to: "lapse.state_of($1)" },
  "read-check": {
    file: "dist/engine/sources/messages/present.js",
    from: "hideAtFor(record, verdict, views.get(account)) > now",
    to: "true",
  },
  minimum: { file: VERDICT, from: "for (const each of rules.minimums)", to: "for (const each of [])" },
  protection: {
    file: "dist/engine/sources/table/places/held/protect.js",
    from: '"UPDATE OR DELETE"',
    to: '"DELETE"',
  },
  "erasure-holds": {
    file: VERDICT,
    from: "const stop = stopOf(record, policy, rules)",
    to: "const stop = erasures.length > 0 ? null : stopOf(record, policy, rules)",
  },
  "undo-period": { file: "dist/engine/sources/table/places/undo/keep.js", from: "+ (copyPeriod(spec) ?? 0)", to: "" },
  "partition-holds": {
    file: "dist/engine/sources/table/actions/dropPartition/action.js",
    from: "...held,",
    to: "",
  },
};

export function sabotageNamed(name: string) {
  const sabotage = SABOTAGES[name];
  if (!sabotage) throw new Error(`WITHOUT must be one of: ${Object.keys(SABOTAGES).join(", ")}.`);
  const { file, from } = sabotage;
  if (!readFileSync(join(ROOT, file), "utf8").includes(from)) throw new Error(`${file} no longer has: ${from}`);
  return sabotage;
}

/** For a process that this one starts: an environment that takes out what WITHOUT names, from the source or the build. */
export function sabotagedEnvironment(name = process.env.WITHOUT) {
  if (!name) return process.env;
  const preload = join(import.meta.dirname, "preload.js");
  return { ...process.env, NODE_OPTIONS: `--import ${preload}`, EDIT: JSON.stringify(sabotageNamed(name)) };
}

/** Takes out what WITHOUT names as the engine loads, so import the engine after this. */
export async function sabotageThisProcess(name = process.env.WITHOUT) {
  if (!name) return;
  process.env.EDIT = JSON.stringify(sabotageNamed(name));
  await import("./preload.js");
}
