import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { lapseProcess, runLapse } from "../support/commands.ts";
import { eventually, freePort, scratchFolder } from "../support/processes.ts";

const policy = (maxAge: string) =>
  `apiVersion: lapse.dev/v1\nkind: RetentionPolicy\nmetadata: { name: default }\nspec:\n  messages: { maxAge: ${maxAge} }\n`;

function project(maxAge: string) {
  const cwd = scratchFolder("dev");
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  mkdirSync(join(cwd, "manifests"));
  const save = (age: string) => writeFileSync(join(cwd, "manifests/policy.yaml"), policy(age));
  save(maxAge);
  return { cwd, save };
}

test("lapse dev follows its folder, and keeps the last good manifest through a bad save", async () => {
  const { cwd, save } = project("1h");
  const port = await freePort();
  const dev = lapseProcess(["dev", "-f", "manifests", "--port", String(port)], { cwd });
  onTestFinished(() => dev.stop("SIGKILL"));
  const token = await eventually(() => /TOKEN=(\S+)/.exec(dev.output())?.[1], 60_000);
  const call = (method: string, path: string, body?: object) =>
    fetch(`http://127.0.0.1:${port}${path}`, {
      method,
      headers: { authorization: `Bearer ${token}` },
      body: JSON.stringify(body),
    });
  const send = () => call("POST", "/v1/messages", { conversationId: "c", ciphertext: "aGk=" });
  expect((await call("GET", "/readyz")).status).toBe(200);
  await call("PUT", "/v1/conversations/c", { members: ["alice", "bob"] });

  save("6mo");
  await eventually(() => dev.output().includes("policy.yaml:5: spec.messages.maxAge"));
  const { messageId, createdAt, expiresAt } = await (await send()).json();
  expect(Date.parse(expiresAt) - Date.parse(createdAt)).toBe(3_600_000);

  save("1s");
  await eventually(async () => /^lapse_destroyed_total\S* 1$/m.test(await (await call("GET", "/metrics")).text()));
  expect((await call("GET", `/v1/messages/${messageId}`)).status).toBe(404);

  rmSync(join(cwd, "manifests/policy.yaml"));
  await eventually(async () => (await send()).status === 422);
  await dev.stop();
  expect(await dev.exited).toBe(0);
});

test("lapse dev does not start on a manifest that it cannot read", async () => {
  const { cwd } = project("30");
  expect(await runLapse(["dev", "-f", "manifests"], { cwd })).toMatchObject({
    code: 1,
    output: expect.stringContaining("policy.yaml:5"),
  });
});
