import { createRequire } from "node:module";
import { Command } from "commander";
import { addAudit } from "./commands/audit.ts";
import { addBrake } from "./commands/brake.ts";
import { addCrds } from "./commands/crds.ts";
import { addDevices } from "./commands/devices.ts";
import { addExplain } from "./commands/explain.ts";
import { addHold } from "./commands/hold.ts";
import { addKeyring } from "./commands/keyring.ts";
import { addDemo, addDev } from "./commands/local.ts";
import { addOperator } from "./commands/operator.ts";
import { addPlan } from "./commands/plan.ts";
import { addPurge } from "./commands/purge.ts";
import { addApi, addMigrate, addWorker } from "./commands/roles.ts";
import { addStatus } from "./commands/status.ts";
import { addSuggest } from "./commands/suggest.ts";
import { addSweep } from "./commands/sweep.ts";
import { addToken } from "./commands/token.ts";
import { addValidate } from "./commands/validate.ts";

const { version, description } = createRequire(import.meta.url)("lapse/package.json");
export const program = new Command("lapse").description(description).version(version).showSuggestionAfterError();

program.commandsGroup("For people:");
for (const add of [
  addDemo,
  addDev,
  addToken,
  addValidate,
  addSuggest,
  addPlan,
  addStatus,
  addExplain,
  addBrake,
  addHold,
  addAudit,
  addPurge,
  addDevices,
  addKeyring,
])
  add(program);
program.commandsGroup("What the chart runs:");
for (const add of [addOperator, addWorker, addApi, addSweep, addMigrate, addCrds]) add(program);
