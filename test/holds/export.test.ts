import { execFileSync, spawnSync } from "node:child_process";
import { hash } from "node:crypto";
import { appendFileSync, closeSync, cpSync, mkdirSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { mintKeyring } from "../../engine/crypto/keyring.ts";
import { publicKeyOf } from "../../engine/crypto/signatures.ts";
import { verifyExport } from "../../engine/holds/verifyExport.ts";
import { runLapse } from "../support/commands.ts";
import { startMinio } from "../support/minio.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { newTenant } from "../support/tenant.ts";

const minio = await startMinio();
const lapse = lapseForFile({ settings: { blobs: { s3: minio.settings } } });
const at = (...path: string[]) => join(lapse.folder, ...path);
const read = (...path: string[]) => readFileSync(at(...path), "utf8");
const lines = (...path: string[]) =>
  read(...path)
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
const found = {};

beforeAll(async () => {
  const t = await newTenant(lapse);
  await t.hold("case", { subjects: { accounts: ["bob"] }, requestedBy: "counsel" });
  await t.hold("case", { subjects: { accounts: ["bob", "dave"] }, requestedBy: "counsel" });
  await t.conversation("d", ["alice", "carol"]);
  const mediaId = await t.upload("a photo");
  const [deleted, live] = [await t.send({ mediaIds: [mediaId] }), await t.send({ ciphertext: "aGk=" })];
  await t.send({}, "alice", "d");
  await t.act("alice", "DELETE", deleted);
  await t.kept(deleted);
  Object.assign(found, {
    t,
    mediaId,
    deleted,
    live,
    exported: await lapse.cli("hold", "export", "case", "--out", "out", "--by", "clerk"),
  });
  return minio.stop;
});

test("an export has all that the hold preserves and nothing else, with its history, and is itself audited", async () => {
  const { t, mediaId, deleted, live, exported } = found;
  expect(exported.code, exported.output).toBe(0);
  expect(lines("out/records-0001.jsonl")).toMatchObject([
    {
      id: deleted.messageId,
      ciphertext: "aGVsbG8=",
      deletedBySenderAt: expect.any(String),
      media: [`media/${mediaId}`],
    },
    { id: live.messageId, ciphertext: "aGk=", sender: "alice", recipients: ["bob"] },
  ]);
  expect(read("out/media", mediaId)).toBe("a photo");
  expect(JSON.parse(read("out/manifest.json")).files[`media/${mediaId}`].sha256).toBe(hash("sha256", "a photo"));
  expect(lines("out/history.jsonl")).toMatchObject([
    { event: "placed", requestedBy: "counsel", scope: { accounts: ["bob"] } },
    { event: "effective" },
    { event: "widened", scope: { accounts: ["bob", "dave"] } },
    { event: "effective" },
  ]);
  expect(await t.count("audit", "kind = 'export' AND detail->>'by' = 'clerk'")).toBe(2);
});

test("an export as a tar verifies offline, against the installation's key alone", async () => {
  const tar = openSync(at("case.tar"), "w");
  const exporting = lapse.spawn(["hold", "export", "case", "--out", "-"], { stdio: ["ignore", tar, "pipe"] });
  expect(await exporting.exited, exporting.output()).toBe(0);
  closeSync(tar);
  mkdirSync(at("untarred"));
  execFileSync("tar", ["-xf", at("case.tar"), "-C", at("untarred")]);
  writeFileSync(at("own.pem"), (await lapse.cli("keyring", "public-key")).stdout);
  writeFileSync(at("other.pem"), publicKeyOf(mintKeyring()));
  const verify = (key: string) => runLapse(["hold", "verify", at("untarred/case"), "--public-key", at(key)]);
  expect(await Promise.all([verify("own.pem"), verify("other.pem")])).toMatchObject([
    { code: 0, stdout: expect.stringContaining("intact: 2 records and 1 media") },
    { code: 1, stdout: expect.stringContaining("not signed with this key") },
  ]);
});

test("an export can be checked with OpenSSL and sha256sum alone", () => {
  cpSync(at("out"), at("plain"), { recursive: true });
  const commands = `openssl pkeyutl -verify -pubin -inkey public-key.pem -rawin -in SHA256SUMS -sigfile SHA256SUMS.sig && sha256sum -c SHA256SUMS`;
  const check = () => spawnSync("sh", ["-c", commands], { cwd: at("plain"), encoding: "utf8" });
  expect(check()).toMatchObject({ status: 0, stdout: expect.stringContaining(`media/${found.mediaId}: OK`) });
  appendFileSync(at("plain/records-0001.jsonl"), "\n");
  expect(check()).toMatchObject({ status: 1, stdout: expect.stringContaining("records-0001.jsonl: FAILED") });
});

test("verifying what is not a folder says so, and not that it was tampered with", async () => {
  await expect(verifyExport(at("out/manifest.json"), undefined)).rejects.toThrow("There is no folder");
});

test.each([
  ["records-0001.jsonl", "was changed", (path) => appendFileSync(path, "\n")],
  ["manifest.json", "was changed", (path) => appendFileSync(path, "\n")],
  ["history.jsonl", "is missing", rmSync],
  ["manifest.sig", "is missing", rmSync],
  ["extra.txt", "is not part", (path) => writeFileSync(path, "")],
])("verifying says that %s %s", async (file, problem, change) => {
  cpSync(at("out"), at(`copy-${file}`), { recursive: true });
  change(at(`copy-${file}`, file));
  expect((await verifyExport(at(`copy-${file}`), undefined)).problems).toEqual([
    expect.stringContaining(`${file} ${problem}`),
  ]);
});

test("an export overwrites nothing, and needs a hold in force", async () => {
  const exportTo = (name: string, out: string) => lapse.cli("hold", "export", name, "--out", out);
  expect(await Promise.all([exportTo("case", "out"), exportTo("typo", "new")])).toMatchObject([
    { code: 1, output: expect.stringContaining("not empty") },
    { code: 1, output: expect.stringContaining("No hold named typo") },
  ]);
});
