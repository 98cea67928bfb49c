import { execFileSync } from "node:child_process";
import { cpSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { ROOT, scratchFolder } from "./processes.ts";

/** What a Pod runs. Under root it has a user of its own, and otherwise runs as whoever runs the tests. */
export interface Image {
  program: string;
  user?: { uid: number; gid: number };
}

/** Follows the Dockerfile without a container engine: its context, build, prune, copies and user. No one may write to the result. */
export function layOutImage() {
  const [stage, folder] = [scratchFolder("image-build"), scratchFolder("image")];
  const dockerfile = readFileSync(join(ROOT, "Dockerfile"), "utf8");
  const ignored = readFileSync(join(ROOT, ".dockerignore"), "utf8").split("\n");
  const run = (program: string, ...args: string[]) =>
    execFileSync(program, args, { cwd: stage, env: { ...process.env, npm_config_offline: "true" }, stdio: "pipe" });

  const context = readdirSync(ROOT).filter((name) => !ignored.includes(name));
  // The checkout's packages stand in for `npm ci`, which installs the same.
  for (const name of [...context, "node_modules"])
    cpSync(join(ROOT, name), join(stage, name), {
      recursive: true,
      verbatimSymlinks: true,
      filter: (path) => ![".cache", ".vite"].includes(basename(path)),
    });
  run("sh", "-c", /^RUN (npm run build.*)$/m.exec(dockerfile)[1]);
  for (const [, from, to] of dockerfile.matchAll(/^COPY --from=build \/lapse\/(\S+) (\S+)$/gm)) {
    const target = join(folder, to, to.endsWith("/") ? from : "");
    run("mkdir", "-p", join(target, ".."));
    run("mv", from, target);
  }
  run("chmod", "-R", "a+rX,a-w", folder);
  rmSync(stage, { recursive: true });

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
