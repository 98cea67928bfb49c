import { execFile, execFileSync } from "node:child_process";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { ROOT, scratchFolder } from "./processes.ts";

/** What a Pod runs. Under root it has a user of its own, and otherwise runs as whoever runs the tests. */
export interface Image {
  program: string;
  user?: { uid: number; gid: number };
}

/** Follows the Dockerfile without a container engine: its context, build, prune, copies and user. No one may write to the result. */
export async function layOutImage() {
  const [stage, folder] = [scratchFolder("image-build"), scratchFolder("image")];
  const dockerfile = readFileSync(join(ROOT, "Dockerfile"), "utf8");
  const ignored = readFileSync(join(ROOT, ".dockerignore"), "utf8").split("\n");
  const run = (program: string, ...args: string[]) =>
    promisify(execFile)(program, args, { cwd: stage, env: { ...process.env, npm_config_offline: "true" } });

  const context = readdirSync(ROOT).filter((name) => !ignored.includes(name));
  // The checkout's packages stand in for `npm ci`, which installs the same.
  const copy = 'tar -c -C "$0" --exclude=.cache --exclude=.vite "$@" node_modules/. | tar -x';
  await run("bash", "-o", "pipefail", "-c", copy, ROOT, ...context);
  await run("sh", "-c", /^RUN (npm run build.*)$/m.exec(dockerfile)[1]);
  for (const [, from, to] of dockerfile.matchAll(/^COPY --from=build \/lapse\/(\S+) (\S+)$/gm)) {
    const target = join(folder, to, to.endsWith("/") ? from : "");
    await run("mkdir", "-p", join(target, ".."));
    await run("mv", from, target);
  }
  await run("chmod", "-R", "a+rX,a-w", folder);
  await rm(stage, { recursive: true });

  const [uid, gid] = /^USER (\d+):(\d+)$/m.exec(dockerfile).slice(1).map(Number);
  const image: Image = {
    program: join(folder, /^RUN ln -s (\S+) \/usr\/local\/bin\/lapse$/m.exec(dockerfile)[1]),
    user: process.getuid() === 0 ? { uid, gid } : undefined,
  };
  return {
    image,
    remove() {
      execFileSync("chmod", ["-R", "u+w", folder]);
      rmSync(folder, { recursive: true });
    },
  };
}
