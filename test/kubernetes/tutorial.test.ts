import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { inject, onTestFinished, test } from "vitest";
import { follow, openShell } from "../docs/tutorial.ts";
import { startPodRunner } from "../support/podRunner.ts";
import { createDatabase } from "../support/postgres.ts";
import { ROOT } from "../support/processes.ts";
import { builtImage, emptyPlane } from "./plane.ts";

test("the cluster tutorial's commands print what it shows", { timeout: 180_000 }, async () => {
  const plane = await emptyPlane(["lapse-system", "shop"]);
  onTestFinished((await startPodRunner(plane, { default: await builtImage() })).stop);
  const shell = openShell(plane.env);
  symlinkSync(join(ROOT, "charts"), join(shell.cwd, "charts"));
  await follow("docs/tutorials/cluster.md", shell, {
    "postgres://shop@db.example.com/shop": await createDatabase(inject("postgresUrl")),
    // A reader looks again if the workers were slow.
    "sleep 5": `until [ "$(psql -At "$LAPSE_DATABASE_URL" -c 'SELECT count(*) < 6 FROM login')" = t ]; do sleep 0.2; done`,
  });
});
