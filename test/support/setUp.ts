import * as fc from "fast-check";
import { aroundEach } from "vitest";
import { withStepsAfter } from "./afterTest.ts";
import { quicken } from "./quickPeriods.ts";

quicken();
fc.configureGlobal({ seed: Number(process.env.SEED ?? 1) });
aroundEach(withStepsAfter);
