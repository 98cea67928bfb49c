import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { CHART } from "../chart/render.ts";

const SCRIPTS = parse(readFileSync(join(CHART, "files/argocd-health.yaml"), "utf8")).data;

function asLua(value: unknown): string {
  if (value === null || value === undefined) return "nil";
  if (typeof value === "string") return `[====[${value}]====]`;
  if (typeof value !== "object") return String(value);
  if (Array.isArray(value)) return `{${value.map(asLua)}}`;
  return `{${Object.entries(value).map(([key, each]) => `[ ${asLua(key)} ] = ${asLua(each)}`)}}`;
}

/** What Argo CD would show for a resource. As there, the script runs on Lua 5.1, without the string library. */
export function argoHealth(resource): { status: string; message: string } {
  const script = SCRIPTS[`resource.customizations.health.lapse.dev_${resource.kind}`];
  const input = `local check = setfenv(assert(loadstring(${asLua(script)})), { obj = ${asLua(resource)}, ipairs = ipairs })
    local health = check()
    io.write(health.status, "\\n", health.message)`;
  const [status, message] = execFileSync("lua", ["-"], { input, encoding: "utf8" }).split("\n");
  return { status, message };
}
