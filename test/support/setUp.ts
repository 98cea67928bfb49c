import * as fc from "fast-check";
import { afterAll, aroundEach, inject } from "vitest";
import { withStepsAfter } from "./afterTest.ts";
import { dropDatabases } from "./postgres.ts";
import { quicken } from "./quickPeriods.ts";

quicken();
fc.configureGlobal({ seed: Number(process.env.SEED ?? 1) });
aroundEach(withStepsAfter);
afterAll(() => dropDatabases(inject("postgresUrl")));
