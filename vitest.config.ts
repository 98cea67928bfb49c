import { defineConfig } from "vitest/config";
import { POSTGRES_15 } from "./test/support/postgres.ts";
import { Sequencer } from "./test/support/sequencer.ts";

// Loading the code takes longer than many files' tests, so files share their worker's modules.
const shared = {
  isolate: false,
  execArgv: ["--min-semi-space-size=32", "--initial-old-space-size=768", "--no-parallel-scavenge"],
  testTimeout: 180_000,
  hookTimeout: 180_000,
  setupFiles: ["test/support/setUp.ts"],
};
const withPostgres = { ...shared, globalSetup: ["test/support/sharedPostgres.ts"] };

/** What `make test` leaves to `make test-all`, to stay under 15 minutes on two cores. */
const SLOWEST = [
  "cli/{dev,run,runFaults}",
  "client/model",
  "db/{guest,stores}",
  "debian/{alerts,chat,chatFaults,chatRecovery,console,diagnosis}",
  "docs/tutorials",
  "kubernetes/{release,tutorial}",
  "release/{package,upgrade}",
  "sources/messages/{everyCopy,keys}",
  "sources/table/{archiveFaults,clocks,cookbook,keys,oracle,references,schemas}",
];
const exclude = process.env.WITHOUT_SLOWEST ? SLOWEST.map((name) => `test/${name}.test.ts`) : [];

const ODD_SETTINGS = {
  DateStyle: "SQL, DMY",
  IntervalStyle: "sql_standard",
  TimeZone: "Asia/Shanghai",
  search_path: "public, trap, pg_catalog",
  bytea_output: "escape",
  extra_float_digits: "-3",
};

/** The tests of tables again, on a server whose settings are all odd. The tests' own sessions step around the trap, and print times as the driver reads them. */
function underOddSettings(name: string, programs?: string) {
  return {
    test: {
      ...withPostgres,
      name,
      include: ["test/sources/table/**/*.test.ts", "test/compliance/protect*.test.ts"],
      // A job is read under its own session's settings, and is rightly refused where its now() is the trap's.
      exclude: ["test/sources/table/fromSql/**"],
      provide: { postgresOptions: { programs, settings: ODD_SETTINGS } },
      env: {
        TEST_SESSION_OPTIONS: "-c search_path=public -c DateStyle=ISO",
        PATH: [programs ?? [], process.env.PATH].flat().join(":"),
      },
    },
  };
}

export default defineConfig({
  test: {
    maxWorkers: 3,
    sequence: { sequencer: Sequencer },
    globalSetup: ["test/support/scratchRoot.ts"],
    env: { AWS_EC2_METADATA_DISABLED: "true" },
    projects: [
      {
        test: {
          ...withPostgres,
          name: "main",
          include: ["test/**/*.test.ts"],
          exclude: ["test/kubernetes/**", "test/debian/**", "test/chaos/round.test.ts", ...exclude],
        },
      },
      // These need programs that only Debian packages: promtool, PgBouncer, Chromium and Postgres 15.
      { test: { ...withPostgres, name: "debian", include: ["test/debian/**/*.test.ts"], exclude } },
      underOddSettings("odd-15", POSTGRES_15),
      underOddSettings("odd-18"),
      // It measures lateness under faults, so it runs with nothing beside it.
      { test: { ...shared, name: "faults", include: ["test/chaos/round.test.ts"] } },
      // The files take turns with one control plane, which runs with nothing beside it.
      {
        test: {
          ...shared,
          name: "cluster",
          include: ["test/kubernetes/**/*.test.ts"],
          exclude,
          globalSetup: [...withPostgres.globalSetup, "test/support/sharedControlPlane.ts"],
          fileParallelism: false,
        },
      },
    ],
  },
});
