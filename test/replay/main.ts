import { readFileSync } from "node:fs";
import { startPostgres } from "../support/postgres.ts";
import { parseTrace } from "./oracle.ts";
import { replay } from "./replay.ts";

const P99_TARGET = 2000;

const [file, seconds = "120"] = process.argv.slice(2);
if (!file || !(Number(seconds) > 0)) {
  console.error("Usage: make replay TRACE=FILE [PLAY_SECONDS=120], where each line is: sender recipient unixtime");
  process.exit(2);
}
const trace = parseTrace(readFileSync(file, "utf8"));
const server = await startPostgres({ durable: true });
try {
  // Every other message has a timer of 1 to 8 seconds. The rest live to the policy's age.
  const result = await replay(server.url, trace, Number(seconds), (n) => (n % 2 ? undefined : 1 + ((n / 2) % 8)));
  console.log(JSON.stringify(result, null, 2));
  if (Object.values(result.faults).some(Boolean) || result.lag.p99 > P99_TARGET) process.exitCode = 1;
} finally {
  await server.stop();
}
