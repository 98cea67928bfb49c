import * as fc from "fast-check";
import { afterAll, aroundEach, inject } from "vitest";
import { asCurrentTest } from "./afterTest.ts";
import { dropDatabases } from "./postgres.ts";
import { quicken } from "./quickPeriods.ts";

quicken();
fc.configureGlobal({ seed: Number(process.env.SEED ?? 1) });
aroundEach(asCurrentTest);
afterAll(() => dropDatabases(inject("postgresUrl")));
