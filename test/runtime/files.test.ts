import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, expect, test } from "vitest";
import { readManifests } from "../../cli/manifests.ts";
import { approvalDigest } from "../../engine/crypto/hashes.ts";
import { readSettingsFile } from "../../engine/runtime/settingsFile.ts";
import { readYamlFile } from "../../engine/runtime/yamlFile.ts";
import { readManifestFile } from "../../operator/folder/manifestFiles.ts";
import { lapseProcess, runLapse } from "../support/commands.ts";
import { scratchFolder } from "../support/processes.ts";

const folder = scratchFolder("files");
afterAll(() => rmSync(folder, { recursive: true }));

let files = 0;
function saved(content: string | Buffer) {
  const file = join(folder, `${++files}.yaml`);
  writeFileSync(file, content);
  return file;
}

const manifest = (kind: string, spec: string) =>
  `apiVersion: lapse.dev/v1\nkind: ${kind}\nmetadata:\n  name: one\nspec:\n${spec}\n`;
const policy = (line = "maxAge: 30d") => manifest("RetentionPolicy", `  messages:\n    ${line}`);
const hold = (accounts: string) => manifest("LegalHold", `  reason: A case\n  subjects:\n    accounts: ${accounts}`);
const read = (content: string | Buffer) => readManifests([saved(content)], "chat");

test.each([
  ["CRLF", policy().replaceAll("\n", "\r\n")],
  ["a BOM", `\uFEFF${policy()}`],
  ["empty documents", `---\n# nothing\n---\n${policy()}---\n`],
  [
    "many shallow fields",
    policy().replace(
      "metadata:\n",
      `metadata:\n  labels:\n${Array.from({ length: 200 }, (_, n) => `    l${n}: x\n`).join("")}`,
    ),
  ],
  ["an empty field", policy("maxAge: 30d\n    replays:")],
  ["another group's resource beside it", `apiVersion: v1\nkind: Namespace\nmetadata: {name: chat}\n---\n${policy()}`],
])("a manifest with %s has the same digest as a clean one", async (_, text) => {
  const { manifests, problems } = await read(text);
  expect(problems).toEqual([]);
  expect(manifests.map(({ written }) => approvalDigest("chat", "one", written))).toEqual([
    approvalDigest("chat", "one", { messages: { maxAge: "30d" } }),
  ]);
});

test.each([
  ["a misread unit", policy("maxAge: 6mo"), 7, /spec.messages.maxAge .*"180d"/],
  ["a bare number, with CRLF", `\uFEFF---\n${policy("maxAge: 30")}`.replaceAll("\n", "\r\n"), 8, /maxAge .*no unit/],
  ["a misspelt field", policy("maxAge: 1d\n    Saving: true"), 8, /spec.messages.Saving is not a known field/],
  ["a missing field", policy("saving: true"), 6, /spec.messages.maxAge is required/],
  ["a repeated field", policy("maxAge: 1d\n    maxAge: 1s"), 8, /^"maxAge" is given twice. Keep one/],
  ["a timer above the age", policy("maxAge: 1m\n    timer: { min: 1h }"), 8, /spec.messages.timer has a min of 1 hour/],
  ["a misspelt kind", policy().replace("RetentionPolicy", "Retentionpolicy"), 2, /^kind/],
  ["a resource defined twice", `${policy()}---\n${policy()}`, 9, /already defined/],
  ["a repeated field in braces", "kind: LegalHold\nmetadata: { name: a, 'name': b }", 2, /^"name" is given twice/],
  ["a hold on nothing", hold("[]"), 7, /spec.subjects needs/],
  ["a blank subject", hold('[" "]'), 8, /accounts\[0\] is blank/],
  ["a subject with leading zeros", hold("[007]"), 8, /quotes/],
  ["a subject that ends in .0", hold("[12.0]"), 8, /quotes/],
  ["a subject of 20 digits", hold("[12345678901234567890]"), 8, /quotes/],
  ["UTF-16", Buffer.from(`\uFEFF${policy()}`, "utf16le"), 1, /UTF-8/],
  ["5 MiB", `# ${"x".repeat(5 << 20)}`, 1, /4 MiB/],
  ["deep brackets", "[".repeat(100_000), 1, /nested deeper/],
  ["deep dashes", "- ".repeat(100_000), 1, /nested deeper/],
  ["deep indentation", Array.from({ length: 2500 }, (_, n) => `${" ".repeat(n)}a:`).join("\n"), 1, /nested deeper/],
  [
    "aliases that multiply",
    `a0: &a0 [x]\n${Array.from({ length: 30 }, (_, n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}]`).join("\n")}`,
    1,
    /alias/,
  ],
])("%s is refused, with its line and cause", async (_, text, line, message) => {
  expect((await read(text)).problems).toMatchObject([{ line, message: expect.stringMatching(message) }]);
});

test.each([
  ["a tab", "  name: a\n\tnamespace: b", 5],
  ["no-break space", "  name:\u00a0a\n  namespace: b", 4],
  ["no-break space", "  name: a\n\u00a0\u00a0namespace: b", 5],
  ["no-break space", "  name: a\nspec:\n  reason:\u00a0Order", 6],
  ["Markdown fence", "  name: a\n```", 5],
])("%s from pasting is named as the cause (%j)", (cause, lines, line) => {
  const { problems } = readManifestFile(
    saved(`apiVersion: lapse.dev/v1\nkind: LegalHold\nmetadata:\n${lines}\n`),
    "chat",
  );
  expect(problems.length).toBeGreaterThan(0);
  for (const { message } of problems) expect(message).toContain(cause);
  expect(problems.some((problem) => problem.line === line || problem.message.includes(`line ${line}`))).toBe(true);
});

test("a manifest inside a Markdown fence is refused for the fence, and a no-break space in a value is kept", () => {
  expect(readManifestFile(saved(`\`\`\`yaml\n${policy()}\`\`\`\n`), "chat").problems).toMatchObject([
    { line: 1, message: expect.stringContaining("Markdown fence") },
  ]);
  const { documents, problems } = readYamlFile("-", Buffer.from("reason: Order:\u00a01\nnote: |\n  \u00a0```\n"));
  expect([documents[0].value, problems]).toEqual([{ reason: "Order:\u00a01", note: "\u00a0```\n" }, []]);
});

test("lapse validate prints digests, names every problem's file and line, and fails on any", async () => {
  const [good, bad] = [saved(policy()), saved(hold("[]"))];
  const [valid, invalid] = await Promise.all([
    runLapse(["validate", good]),
    runLapse(["validate", good, bad, join(folder, "absent.yaml")]),
  ]);
  expect(valid).toMatchObject({ code: 0, stdout: expect.stringMatching(/maxAge 30 days.*; digest sha256-/) });
  expect(invalid.code).toBe(1);
  expect(invalid.output).toContain(`${bad}:7: spec.subjects`);
  expect(invalid.output).toContain("absent.yaml:1: It cannot be read");
});

test("standard input is read to its end, however slowly it comes", async () => {
  const validating = lapseProcess(["validate", "-"], { stdio: "pipe" });
  // More than a pipe holds, so the write ends only once the reader has begun.
  await new Promise((written) => validating.child.stdin.write(`# ${"x".repeat(1 << 20)}\n`, written));
  await sleep(100);
  validating.child.stdin.end(policy());
  expect(await validating.exited, validating.output()).toBe(0);
  expect(validating.output()).toContain("maxAge 30 days");
});

test("standard input has the same size limit as a file", async () => {
  const validating = lapseProcess(["validate", "-"], { stdio: "pipe" });
  validating.child.stdin.on("error", () => undefined).end(`${policy()}# ${"x".repeat(5 << 20)}`);
  expect(await validating.exited).toBe(1);
  expect(validating.output()).toContain("4 MiB");
});

const STORES = `stores:\n  default:\n    url: \${URL}\n`;

test("a variable's value stays text in the settings, without the line break that echo leaves", () => {
  const url = "postgres://u:p #: {a}$&@db/x";
  const text = `\uFEFF${STORES}auth: { secret: "$\${KEPT}" }\nblobs:\n`.replaceAll("\n", "\r\n");
  expect(readSettingsFile(saved(text), { URL: `${url}\n` })).toMatchObject({
    stores: { default: { url } },
    auth: { secret: `\${KEPT}` },
  });
});

test.each([
  [STORES, {}, ":3: stores.default.url needs the variable URL"],
  [STORES, { URL: "mysql://u:hunter2@db" }, ":3: stores.default.url must be a postgres:// URL"],
  [`${STORES}lagObjective: 10`, { URL: "postgres://db" }, ":4: lagObjective"],
  [`${STORES}purgetargets: {}`, { URL: "postgres://db" }, ":4: purgetargets is not a known field"],
  ["", {}, "exactly one YAML document"],
])("bad settings are refused by line and field, quoting no password: %#", (text, environment, message) => {
  expect(() => readSettingsFile(saved(text), environment)).toThrow(message);
  expect(() => readSettingsFile(saved(text), environment)).not.toThrow("hunter2");
});

test("two resources with no line between them are refused, with the cause", async () => {
  const { problems } = await read(policy() + hold("[a]"));
  expect(problems[0]).toMatchObject({ message: '"apiVersion" is given twice. Put a line of --- between resources.' });
});
