import { Valkey } from "iovalkey";
import { eventually, freePort, type Started, start } from "./processes.ts";

export interface ValkeyServer {
  url: string;
  client: Valkey;
  process: Started;
  stop(): Promise<void>;
}

export async function startValkey(): Promise<ValkeyServer> {
  const port = await freePort();
  const process = start("valkey-server", ["--bind", "127.0.0.1", "--port", String(port), "--save", ""]);
  await eventually(() => process.output().includes("Ready to accept connections")).catch(() => {
    throw new Error(`Valkey did not start:\n${process.output()}`);
  });
  const url = `redis://127.0.0.1:${port}`;
  const client = new Valkey(url);
  return {
    url,
    client,
    process,
    async stop() {
      client.disconnect();
      await process.stop("SIGKILL");
    },
  };
}
