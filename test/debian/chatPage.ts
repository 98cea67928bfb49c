// One `lapse dev` in memory, and its chat page in Chromium, for a whole file of tests.
import { copyFileSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Browser, Locator, Page } from "playwright-core";
import { afterAll, beforeAll, expect } from "vitest";
import { launchChromium } from "../support/browser.ts";
import { lapseProcess } from "../support/commands.ts";
import { eventually, freePort, ROOT, type Started, scratchFolder } from "../support/processes.ts";

export const chat = {} as { folder: string; port: number; dev: Started; page: Page };

export function addExamplePolicies() {
  copyFileSync(join(ROOT, "examples/policies.yaml"), join(chat.folder, "manifests/policies.yaml"));
}

export async function startDev(...args: string[]) {
  const options = { cwd: chat.folder, env: { ...process.env, TMPDIR: join(chat.folder, "tmp") } };
  chat.dev = lapseProcess(["dev", "-f", "manifests", "--port", String(chat.port), ...args], options);
  await eventually(() => chat.dev.output().includes("Lapse is ready"), 90_000).catch(() => {
    throw new Error(`lapse dev did not start:\n${chat.dev.output()}`);
  });
}

export function useChat({ withPolicies = true, settings = undefined as () => Promise<object> } = {}) {
  const pageErrors: Error[] = [];
  let browser: Browser;
  beforeAll(async () => {
    chat.folder = scratchFolder("chat");
    chat.port = await freePort();
    for (const name of ["manifests", "tmp"]) mkdirSync(join(chat.folder, name));
    if (withPolicies) addExamplePolicies();
    if (settings) writeFileSync(join(chat.folder, "settings.json"), JSON.stringify(await settings()));
    [browser] = await Promise.all([launchChromium(), startDev(...(settings ? ["--config", "settings.json"] : []))]);
    chat.page = await browser.newPage({ viewport: { width: 980, height: 700 }, deviceScaleFactor: 1.5 });
    chat.page.on("pageerror", (error) => pageErrors.push(error));
    await chat.page.goto(`http://127.0.0.1:${chat.port}/chat/`);
    if (withPolicies) await connected();
  });
  afterAll(async () => {
    await browser?.close();
    await chat.dev?.stop();
    rmSync(chat.folder, { recursive: true });
    expect(pageErrors).toEqual([]);
  });
}

export type Side = "left" | "right";
export const phone = (side: Side) => chat.page.locator(`[data-account=${side}]`);
export const bubble = (side: Side, text: string) =>
  phone(side).locator("li", { has: chat.page.locator(".text", { hasText: text }) });
export const button = (within: Locator, name: string) => within.getByRole("button", { name, exact: true });
export const gone = (side: Side, text: string) => bubble(side, text).waitFor({ state: "detached" });
export const connected = () =>
  eventually(async () => (await chat.page.locator("[data-connection=live]").count()) === 2);

export const press = (within: Locator, name: string) => button(within, name).click();

/** Types a message and presses Enter, without waiting for it to arrive. */
export async function type(side: Side, text: string, label = "1 h after sending") {
  await phone(side).getByLabel("When it disappears").selectOption({ label });
  await phone(side).getByPlaceholder("Message").fill(text);
  await phone(side).getByPlaceholder("Message").press("Enter");
}

export async function send(side: Side, text: string, label?: string) {
  await type(side, text, label);
  await bubble(side, text).waitFor();
}
