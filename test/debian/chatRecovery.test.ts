// A slow or lossy network, with the pictures in a real bucket on another origin.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, expect, test } from "vitest";
import { openDevice } from "../../client/index.ts";
import { type Minio, startMinio } from "../support/minio.ts";
import { eventually } from "../support/processes.ts";
import { bubble, button, chat, connected, gone, phone, press, send, type, useChat } from "./chatPage.ts";
import { startCorsProxy } from "./corsProxy.ts";

let minio: Minio;
let cors: Awaited<ReturnType<typeof startCorsProxy>>;
afterAll(async () => {
  cors?.stop();
  await minio?.stop();
});
useChat({
  async settings() {
    minio = await startMinio();
    cors = await startCorsProxy(minio.settings.endpoint);
    return { blobs: { s3: { ...minio.settings, endpoint: cors.url } } };
  },
});
afterEach(() => chat.page.unrouteAll({ behavior: "ignoreErrors" }));

async function attachPicture() {
  const buffer = await chat.page.locator("h1").screenshot();
  await phone("left").getByLabel("Add a picture").setInputFiles({ name: "title.png", mimeType: "image/png", buffer });
}

async function otherDeviceOf(account: string) {
  const url = `http://127.0.0.1:${chat.port}`;
  const { people } = await (await fetch(`${url}/chat/session`)).json();
  const device = await openDevice({ url, ...people.find((person) => person.account === account), deviceId: "tablet" });
  await device.sync();
  return device;
}

test("a picture goes from the browser to the bucket and back, under the manual's CORS rule", async () => {
  await attachPicture();
  await send("left", "From the bucket");
  await eventually(() =>
    bubble("right", "From the bucket")
      .locator("img")
      .evaluate((image: HTMLImageElement) => image.naturalWidth > 0),
  );
  expect([cors.preflights, await minio.keysIn(minio.settings)]).toEqual([["PUT"], [expect.any(String)]]);
});

test("a view-once whose answer is lost for three seconds is still read, and the keyboard keeps its place", async () => {
  await send("left", "Worth the wait", "View once");
  let lostUntil: number;
  await chat.page.route("**/open", async (route) => {
    const response = await route.fetch();
    lostUntil ??= Date.now() + 3000;
    return Date.now() < lostUntil ? route.abort() : route.fulfill({ response });
  });
  await button(phone("right"), "Tap to view once").press("Enter");
  await bubble("right", "Worth the wait").waitFor();
  expect(await chat.page.evaluate(() => document.activeElement.closest("li")?.textContent)).toContain("Worth the wait");
  await press(bubble("right", "Worth the wait"), "Done");
});

test("the look at a view-once picture starts when it shows", async () => {
  await attachPicture();
  await send("left", "A slow picture", "View once");
  await chat.page.route(`${cors.url}/**`, (route) => sleep(11_000).then(() => route.continue()));
  await press(phone("right"), "Tap to view once");
  await bubble("right", "A slow picture").locator("img").waitFor();
  expect(
    Number.parseInt(await bubble("right", "A slow picture").locator(".countdown").innerText(), 10),
  ).toBeLessThanOrEqual(10);
  await press(bubble("right", "A slow picture"), "Done");
});

test("an upload that hangs times out, holds up no later send, and can be discarded", async () => {
  await chat.page.route(`${cors.url}/**`, () => undefined);
  await attachPicture();
  await type("left", "It hangs");
  await type("left", "The next one");
  await bubble("right", "The next one").waitFor({ timeout: 60_000 });
  const unsent = phone("left").locator(".unsent");
  expect(await unsent.innerText()).toMatch(/took too long.*Send again/s);
  await press(unsent, "Discard");
});

test("a send whose answer was lost, and which has been read and is gone, is settled on reconnecting, and old errors go", async () => {
  const offline = phone("left").getByLabel("Offline");
  await chat.page.route("**/v1/messages", async (route) => {
    await offline.check();
    await route.fetch();
    await route.abort();
  });
  await type("left", "Read and gone", "View once");
  await phone("left").getByText("Not sent").waitFor();
  await press(phone("right"), "Tap to view once");
  await press(bubble("right", "Read and gone"), "Done");
  await press(bubble("left", "The next one"), "Save");
  await phone("left").getByText("This device is offline.", { exact: true }).waitFor();
  await chat.page.unrouteAll();
  await offline.uncheck();
  await connected();
  await eventually(async () => (await phone("left").getByRole("alert").count()) === 0);
  await send("left", "After it");
  await bubble("right", "After it").waitFor();
  expect([
    await phone("left").locator(".unsent").count(),
    await button(phone("right"), "Tap to view once").count(),
  ]).toEqual([0, 0]);
});

test("a message that arrives does not move a reader who has scrolled up", async () => {
  for (const n of [1, 2, 3, 4, 5, 6]) await send("left", `Filler ${n}`);
  await bubble("right", "Filler 6").waitFor();
  const list = phone("right").locator("ol");
  expect(await list.evaluate((element) => element.scrollTop)).toBeGreaterThan(0);
  await list.evaluate((element) => element.scrollTo(0, 0));
  await send("left", "Far below");
  await bubble("right", "Far below").waitFor();
  expect(await list.evaluate((element) => element.scrollTop)).toBe(0);
});

test("a view-once that another device has won says so, and one whose opens are used up offers no tap", async () => {
  await send("left", "First come", "View once");
  await chat.page.route("**/open", async (route) => {
    const tablet = await otherDeviceOf("right");
    await tablet.open(tablet.messages().at(-1).messageId);
    await tablet.close();
    await route.continue();
  });
  await press(phone("right"), "Tap to view once");
  await phone("right").getByText("opened on another device").waitFor();
  await gone("left", "First come");
  await chat.page.unrouteAll();

  const spec = { messages: { maxAge: "2h", replays: 0 } };
  const policy = {
    apiVersion: "lapse.dev/v1",
    kind: "RetentionPolicy",
    metadata: { name: "one-open", namespace: "chat" },
    spec,
  };
  writeFileSync(join(chat.folder, "manifests/one-open.json"), JSON.stringify(policy));
  await send("left", "Only one open", "2 h, by policy one-open");
  await press(phone("right"), "Tap to view once");
  await press(bubble("right", "Only one open"), "Done");
  await phone("right").getByText("No opens left").waitFor();
  expect(await button(phone("right"), "Tap to view once").count()).toBe(0);
});
