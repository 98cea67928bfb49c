import { execFileSync } from "node:child_process";
import { readdirSync, rmSync, symlinkSync } from "node:fs";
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
  expect(readdirSync(folder)).toEqual(before);
});

test("on a Node that is too old, lapse says so in one line", async () => {
  const pretend = 'data:text/javascript,Object.defineProperty(process.versions, "node", { value: "20.1.0" })';
  const lapse = start(process.execPath, ["--import", pretend, join(ROOT, "bin/lapse.js"), "demo"]);
  expect(await lapse.exited).toBe(1);
  expect(lapse.output()).toBe("lapse needs Node 22.19 or later, and this is Node 20.1.0.\n");
});
