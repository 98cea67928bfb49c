import { type ChildProcess, type SpawnOptions, spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const ROOT = join(import.meta.dirname, "../..");

export function scratchFolder(purpose: string): string {
  return mkdtempSync(join(tmpdir(), `lapse-${purpose}-`));
}

/**
 * A port below the range that the kernel gives to outgoing connections, so that none takes it before its server does.
 * This process keeps the UDP port of the same number, so that no other caller, in any process, is given it too.
 */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = 10_000 + Math.floor(Math.random() * 22_000);
    const claim = createSocket("udp4").bind(port, "127.0.0.1").unref();
    try {
      await once(claim, "listening");
      const server = createServer().listen(port, "127.0.0.1");
      await once(server, "listening");
      await once(server.close(), "close");
      return port;
    } catch {
      claim.close();
    }
  }
}

/** Retries `check` until it neither throws nor gives false or undefined. The longer it waits, the less often it asks. */
export async function eventually<T>(
  check: () => T | Promise<T>,
  timeout = 60_000,
  every = 50,
): Promise<NonNullable<T>> {
  const startedAt = performance.now();
  for (;;) {
    let failure: unknown = new Error(`Still not so after ${timeout} ms: ${check}`);
    try {
      const result = await check();
      if (result !== false && result !== undefined && result !== null) return result;
    } catch (error) {
      failure = error;
    }
    const waited = performance.now() - startedAt;
    if (waited > timeout) throw failure;
    await sleep(Math.max(every, Math.min(300, waited / 10)));
  }
}

export interface Started {
  child: ChildProcess;
  /** The last few megabytes of stdout and stderr. */
  output(): string;
  /** The exit code, or null after a signal. Rejects if the program is missing. */
  exited: Promise<number | null>;
  stop(signal?: NodeJS.Signals): Promise<void>;
}

const running = new Set<ChildProcess>();
process.on("exit", () => {
  for (const child of running) child.kill("SIGKILL");
});

// Most of a short command's time goes to stripping types and compiling. Processes write here as they exit, so it is no scratch folder.
process.env.NODE_COMPILE_CACHE ??= join(ROOT, "node_modules/.cache/compiled");

/** Starts a program that ends, at the latest, with this process. */
export function start(program: string, args: string[], options: SpawnOptions = {}): Started {
  const env = options.env && { NODE_COMPILE_CACHE: process.env.NODE_COMPILE_CACHE, ...options.env };
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"], ...options, env });
  running.add(child);
  let output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream?.setEncoding("utf8").on("data", (text) => {
      output = output.length > 8_000_000 ? output.slice(-4_000_000) + text : output + text;
    });
  }
  const exited = once(child, "close").then(([code]) => {
    running.delete(child);
    return code;
  });
  return {
    child,
    output: () => output,
    exited,
    async stop(signal = "SIGTERM") {
      child.kill(signal);
      child.kill("SIGCONT");
      await exited;
    },
  };
}
