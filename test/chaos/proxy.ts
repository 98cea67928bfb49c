// A silent proxy on a thread of its own. On the thread that makes the load, each of Lapse's statements would wait its turn there.
import { once } from "node:events";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { startSilentProxy } from "../support/silentProxy.ts";

export async function startProxy(targetPort: number) {
  const thread = new Worker(import.meta.filename, { workerData: targetPort });
  const [port] = await once(thread, "message");
  return {
    port: port as number,
    cutOff: () => thread.postMessage(["cutOff"]),
    refuse: () => thread.postMessage(["refuse"]),
    mend: (newTarget?: number) => thread.postMessage(["mend", newTarget]),
    stop: () => thread.terminate(),
  };
}

if (!isMainThread) {
  const proxy = await startSilentProxy(workerData);
  parentPort.on("message", ([method, argument]) => proxy[method](argument)).postMessage(proxy.port);
}
