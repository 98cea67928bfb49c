import { createRequire } from "node:module";
import { Command } from "commander";

type Loader = () => Promise<(program: Command) => void>;

/** By heading and name. A command's code, and the libraries under it, load only when it is asked for. */
const COMMANDS: Record<string, Record<string, Loader>> = {
  "For people:": {
    demo: async () => (await import("./commands/local.ts")).addDemo,
    dev: async () => (await import("./commands/local.ts")).addDev,
    run: async () => (await import("./commands/run.ts")).addRun,
    token: async () => (await import("./commands/token.ts")).addToken,
    validate: async () => (await import("./commands/validate.ts")).addValidate,
    suggest: async () => (await import("./commands/suggest.ts")).addSuggest,
    plan: async () => (await import("./commands/plan.ts")).addPlan,
    check: async () => (await import("./commands/check.ts")).addCheck,
    status: async () => (await import("./commands/status.ts")).addStatus,
    console: async () => (await import("./commands/console.ts")).addConsole,
    report: async () => (await import("./commands/report.ts")).addReport,
    explain: async () => (await import("./commands/explain.ts")).addExplain,
    "pause resume": async () => (await import("./commands/pause.ts")).addPause,
    restore: async () => (await import("./commands/restore.ts")).addRestore,
    archive: async () => (await import("./commands/archive.ts")).addArchive,
    hold: async () => (await import("./commands/hold.ts")).addHold,
    protect: async () => (await import("./commands/protect.ts")).addProtect,
    "find export": async () => (await import("./commands/people.ts")).addPeople,
    erasure: async () => (await import("./commands/erasure.ts")).addErasure,
    audit: async () => (await import("./commands/audit.ts")).addAudit,
    purge: async () => (await import("./commands/purge.ts")).addPurge,
    devices: async () => (await import("./commands/devices.ts")).addDevices,
    keyring: async () => (await import("./commands/keyring.ts")).addKeyring,
    handover: async () => (await import("./commands/handover.ts")).addHandover,
    uninstall: async () => (await import("./commands/uninstall.ts")).addUninstall,
  },
  "What the chart runs:": {
    operator: async () => (await import("./commands/operator.ts")).addOperator,
    worker: async () => (await import("./commands/roles.ts")).addWorker,
    api: async () => (await import("./commands/roles.ts")).addApi,
    sweep: async () => (await import("./commands/sweep.ts")).addSweep,
    migrate: async () => (await import("./commands/roles.ts")).addMigrate,
    crds: async () => (await import("./commands/crds.ts")).addCrds,
  },
};

/** The program, with as many commands as its first argument needs: one, none for the version, or all to list or suggest from. */
export async function programFor(first = ""): Promise<Command> {
  const { version, description } = createRequire(import.meta.url)("lapse/package.json");
  const program = new Command("lapse").description(description).version(version).showSuggestionAfterError();
  if (first === "--version" || first === "-V") return program;
  const all = Object.entries(COMMANDS).flatMap(([heading, group]) =>
    Object.entries(group).map(([names, load]) => ({ heading, names: names.split(" "), load })),
  );
  const asked = all.filter(({ names }) => names.includes(first));
  for (const { heading, load } of asked.length > 0 ? asked : all) (await load())(program.commandsGroup(heading));
  return program;
}
