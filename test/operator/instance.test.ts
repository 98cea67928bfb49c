import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, onTestFinished, test } from "vitest";
import { Instance } from "../../operator/folder/instance.ts";
import { ManifestFolder } from "../../operator/folder/manifestFolder.ts";
import { lapseForTest } from "../support/lapse.ts";
import { createDatabase } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { startSilentProxy } from "../support/silentProxy.ts";

test("an instance of `lapse run` that loses its store just after starting waits for it", async () => {
  const url = new URL(await createDatabase(inject("postgresUrl")));
  const proxy = await startSilentProxy(Number(url.port));
  onTestFinished(proxy.stop);
  url.port = String(proxy.port);
  const lapse = await lapseForTest({ stores: { default: { url: url.href } }, operator: false, worker: false });
  const file = join(lapse.folder, "hold.yaml");
  const spec = { reason: "A test", subjects: { accounts: ["ann"] } };
  writeFileSync(
    file,
    JSON.stringify({ apiVersion: "lapse.dev/v1", kind: "LegalHold", metadata: { name: "case" }, spec }),
  );
  const instance = new Instance(lapse.engine, new ManifestFolder(file, "default"), lapse.cluster);

  proxy.refuse();
  const stopping = new AbortController();
  const running = instance.run(stopping.signal);
  onTestFinished(() => stopping.abort());
  await Promise.race([running, eventually(() => lapse.logs.some((line) => line.includes("a round failed")))]);
  proxy.mend();
  await eventually(() => instance.notReady() === undefined);
  expect(await lapse.count("lapse.holds")).toBe(1);
  stopping.abort();
  await running;
});
