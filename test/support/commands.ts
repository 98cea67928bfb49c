import type { SpawnOptions } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { ROOT, type Started, start } from "./processes.ts";

/** These serve until a signal, unless they are given `--once`. */
const OWN_PROCESS = ["run", "dev", "demo", "console", "operator", "worker", "api"];

/** Most of a short command's time goes to loading its code, so a process that has done that runs the next command too. */
const idle: Started[] = [];

/** Runs the CLI as a process of its own. */
export function lapseProcess(args: string[], options: SpawnOptions = {}) {
  return start(process.execPath, [join(ROOT, "cli/main.ts"), ...args], options);
}

/** Runs the CLI to its end. */
export async function runLapse(args: string[], options: SpawnOptions = {}) {
  const { cwd = process.cwd(), env = process.env, stdio } = options;
  const isShared =
    (!OWN_PROCESS.includes(args[0]) || args.includes("--once")) && !stdio && !env.NODE_OPTIONS && !args.includes("-");
  const running = isShared ? takeLoop() : lapseProcess(args, options);
  const { child } = running;
  const endMark = randomUUID();
  const texts = { stdout: "", stderr: "", output: "" };
  const ended = Promise.withResolvers<number>();
  const marks = new RegExp(`${endMark}(\\d+)\n`, "g");
  const listeners = ["stdout", "stderr"].map((name) => {
    const listener = (text: string) => {
      texts[name] += text;
      texts.output += text;
      const codes = [texts.stdout, texts.stderr].map((all) => [...all.slice(-100).matchAll(marks)][0]?.[1]);
      if (codes.every(Boolean)) ended.resolve(Number(codes[0]));
    };
    child[name]?.on("data", listener);
    return () => child[name]?.off("data", listener);
  });
  if (isShared) child.send({ args, cwd, env: { ...env }, endMark });
  const code = await Promise.race([ended.promise, running.exited]);
  for (const stopListening of listeners) stopListening();
  if (isShared && child.connected) idle.push(keepAlive(running, false));
  return { code, stdout: texts.stdout.replace(marks, ""), output: texts.output.replace(marks, "") };
}

function takeLoop() {
  const options: SpawnOptions = { stdio: ["ignore", "pipe", "pipe", "ipc"] };
  return keepAlive(idle.pop() ?? start(process.execPath, [join(import.meta.dirname, "commandLoop.ts")], options), true);
}

/** An idle loop does not hold up the end of this process, and ends with it. */
function keepAlive(loop: Started, wanted: boolean) {
  const { child } = loop;
  for (const handle of [child, child.channel, child.stdout, child.stderr]) handle[wanted ? "ref" : "unref"]();
  return loop;
}
