import { execFileSync } from "node:child_process";
import { readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { ROOT, scratchFolder, start } from "../support/processes.ts";

test("the packed package runs the demo from outside the checkout, and leaves nothing behind", async () => {
  const folder = scratchFolder("package");
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const [{ filename }] = JSON.parse(
    execFileSync("npm", ["pack", "--json", "--ignore-scripts", "--pack-destination", folder], {
      cwd: ROOT,
      encoding: "utf8",
      stdio: "pipe",
    }),
  );
  execFileSync("tar", ["xf", filename], { cwd: folder });
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"));
  const before = readdirSync(folder);
  expect(readdirSync(join(folder, "package/docs/tutorials"))).toEqual(readdirSync(join(ROOT, "docs/tutorials")));

  const demo = start(process.execPath, ["package/bin/lapse.js", "demo"], { cwd: folder });
  expect(await demo.exited, demo.output()).toBe(0);
  const steps = demo
    .output()
    .split("\n")
    .flatMap(
      (line) =>
        /^ *[\d.]+s +(held|destroyed|applied +LegalHold .*Released)/
          .exec(line)?.[1]
          .replace(/^applied.*/, "released") ?? [],
    );
  expect([steps.slice(0, 4).sort(), steps.slice(4)]).toEqual([
    ["destroyed", "destroyed", "destroyed", "held"],
    ["released", "destroyed"],
  ]);
  expect(demo.output()).toContain("4 receipts, and its chain is intact");
  expect(demo.output().trimEnd().split("\n").at(-1)).toContain("lapse demo --console");
  expect(readdirSync(folder)).toEqual(before);
});

test("the SDK installs as one package with its types, and exports what lapse/client does", () => {
  const cwd = scratchFolder("sdk");
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  const run = (program: string, args: string[], folder = cwd) =>
    execFileSync(program, args, { cwd: folder, encoding: "utf8", stdio: "pipe" }).trim();
  const tarball = run("npm", ["pack", "--silent", join(ROOT, "client")]);
  writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');
  run("npm", ["install", "--offline", "--no-audit", `./${tarball}`]);
  expect(readdirSync(join(cwd, "node_modules")).filter((name) => !name.startsWith("."))).toEqual(["lapse-client"]);

  const exportsOf = (name: string, folder: string) =>
    run(process.execPath, ["-e", `import("${name}").then((all) => console.log(Object.keys(all).join()))`], folder);
  expect(exportsOf("lapse-client", cwd)).toContain("openDevice");
  expect(exportsOf("lapse-client", cwd)).toBe(exportsOf("lapse/client", ROOT));
  writeFileSync(
    join(cwd, "app.ts"),
    `import type { Draft, Message } from "lapse-client";
     export const reply = (to: Message): Draft => ({ quote: to.messageId, ttlStartsOn: to.ttlStartsOn });
     // @ts-expect-error
     export const wrong: Draft = { ttlStartsOn: "never" };`,
  );
  run(join(ROOT, "node_modules/.bin/tsc"), [
    "--noEmit",
    "--strict",
    "--module",
    "nodenext",
    "--target",
    "es2024",
    "app.ts",
  ]);
});

test("on a Node that is too old, lapse says so in one line", async () => {
  const pretend = 'data:text/javascript,Object.defineProperty(process.versions, "node", { value: "20.1.0" })';
  const lapse = start(process.execPath, ["--import", pretend, join(ROOT, "bin/lapse.js"), "demo"]);
  expect(await lapse.exited).toBe(1);
  expect(lapse.output()).toBe("lapse needs Node 22.19 or later, and this is Node 20.1.0.\n");
});
