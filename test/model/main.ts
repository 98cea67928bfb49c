// Plays SEEDS seeds, starting from SEED. With SEED alone, it plays that one.
import { sabotageThisProcess } from "../chaos/sabotage.ts";
import { startPostgres } from "../support/postgres.ts";

await sabotageThisProcess();
const { startRig } = await import("./rig.ts");
const { playSeeds } = await import("./seeds.ts");

const first = Number(process.env.SEED || 1);
const count = Number(process.env.SEEDS || (process.env.SEED ? 1 : 100));
if (!Number.isSafeInteger(first) || !Number.isSafeInteger(count) || count < 1)
  throw new Error("SEED and SEEDS must be whole numbers, and SEEDS at least 1.");

const server = await startPostgres({ settings: { jit: "off" } });
try {
  const rig = await startRig(server.url);
  const startedAt = performance.now();
  const { met, failures } = await playSeeds(rig, first, count).finally(rig.stop);
  const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
  for (const [event, times] of Object.entries(met).sort()) console.log(`${event.padEnd(48)} ${times}`);
  for (const { seeds, shrunk } of failures)
    console.log(`\nSeeds ${seeds.join(", ")} fail. The first, shrunk:\n${shrunk}`);
  const failed = failures.flatMap(({ seeds }) => seeds).length;
  console.log(`\nSeeds ${first} to ${first + count - 1}: ${failed} failed, in ${seconds} s.`);
  if (failed > 0) process.exitCode = 1;
} finally {
  await server.stop();
}
