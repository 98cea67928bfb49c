import { join } from "node:path";
import { SECRET } from "../support/lapse.ts";
import { eventually, freePort, ROOT, start } from "../support/processes.ts";
import { byKey, type Rig, rounds } from "./rig.ts";
import { sender, topRate } from "./traffic.ts";

const SECONDS = 3;

/** The top rate of sends beside a bare handler's. */
export async function benchSends(rig: Rig) {
  const { lapse } = rig;
  const port = await freePort();
  const program = join(ROOT, "test/bench/bareApi.ts");
  const bareApi = start(process.execPath, [program, String(port), lapse.storeUrl(), lapse.keysUrl, SECRET]);
  try {
    const own = await sender(rig, await rig.startApi(), "chat");
    await eventually(() => fetch(`http://127.0.0.1:${port}/openapi.json`));
    const bare = await sender(rig, port, "chat");
    for (const send of [own, bare]) await topRate(send, SECONDS);
    return byKey(
      await rounds(async () => {
        const [sendsPerSecond, bareInsertsPerSecond] = [await topRate(own, SECONDS), await topRate(bare, SECONDS)];
        return { sendVsBareInsert: sendsPerSecond / bareInsertsPerSecond, sendsPerSecond, bareInsertsPerSecond };
      }),
    );
  } finally {
    await bareApi.stop();
  }
}
