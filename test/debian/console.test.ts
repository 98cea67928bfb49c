import { readFileSync, writeFileSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { pathToFileURL } from "node:url";
import type { Browser, BrowserContextOptions } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { setPause } from "../../engine/policies/stops.ts";
import { accessibilityFaults, launchChromium } from "../support/browser.ts";
import { lapseProcess, runLapse } from "../support/commands.ts";
import { type Lapse, startLapse } from "../support/lapse.ts";
import { eventually, freePort, type Started } from "../support/processes.ts";

const MARKUP = `<img src=x onerror="document.title='run'"></script>`;
const TABLE = `"<b>'visit"`;
const LONG_NAME = "x".repeat(61);
const SECRETS = /case-4711|Inquiry|counsel@example|carol|dsr-2291/i;
const PATHS = [
  "/",
  "/schedule",
  "/people",
  "/holds",
  "/audit",
  "/look-up",
  "/policies/chat/visits",
  "/policies/chat/trial",
];
const visits = (maxAge: string) => ({
  table: { name: TABLE, clock: { column: "at" }, maxAge, subjects: { accounts: ["owner"], records: ["id"] } },
});

let lapse: Lapse;
let browser: Browser;
let readOnly: string;
let open: Awaited<ReturnType<typeof startConsole>>;
const running: Started[] = [];

async function startConsole(...args: string[]) {
  const started = lapseProcess(["console", "--port", "0", ...args], { cwd: lapse.folder });
  running.push(started);
  const [address, origin, token] = await eventually(() => /(http:\S+)\/\?token=(\S+)/.exec(started.output()));
  const get = async (path: string, form?: Record<string, string>) => {
    const post = form && { method: "POST", body: new URLSearchParams(form) };
    return (await fetch(origin + path, { headers: { authorization: `Bearer ${token}` }, ...post })).text();
  };
  return { address, origin, token, get };
}

/** A page on which any error, and any request that leaves `origin`, fails the test. */
async function newPage(origin: string, options: BrowserContextOptions = {}) {
  const page = await browser.newPage(options);
  const faults: string[] = [];
  page.on("pageerror", ({ message }) => faults.push(message));
  page.on("console", (line) => /Content Security/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(origin) || faults.push(request.url()));
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  return page;
}

beforeAll(async () => {
  [lapse, browser] = await Promise.all([startLapse(), launchChromium()]);
  await lapse.sql(`
    CREATE TABLE ${TABLE} (id serial PRIMARY KEY, owner text, body text DEFAULT 'what was said', at timestamptz);
    CREATE INDEX ON ${TABLE} (at);
    INSERT INTO ${TABLE} (owner, at) SELECT unnest('{alice,bob,carol,dave}'::text[]), now() - interval '60 days';
    INSERT INTO ${TABLE} (owner, at) SELECT 'erin', now() - interval '29 days 12 hours' FROM generate_series(1, 200);
    CREATE TABLE refund (visit int CONSTRAINT refund_of REFERENCES ${TABLE}); INSERT INTO refund VALUES (4); ANALYZE refund;
    CREATE TABLE ${LONG_NAME} ()`);
  const hold = { reason: `Inquiry ${MARKUP}`, requestedBy: "counsel@example.com", subjects: { accounts: ["carol"] } };
  await lapse.hold("case-4711", hold);
  await lapse.policy("visits", visits("30d"));
  await lapse.policy("visits", visits("1d"), { reason: "AwaitingApproval" });
  await lapse.policy("trial", { dryRun: true, messages: { maxAge: "1h" } }, { reason: "DryRun" });
  // A minimum keeps a message from an erasure, which so stays open.
  await lapse.policy("default", { messages: { maxAge: "1h" }, erasure: true });
  await lapse.conversation("c", ["frank", "grace"]);
  await lapse.send("frank", "c");
  const apply = (kind: "RetentionMinimum" | "ErasureRequest", name: string, written: object) =>
    lapse.cluster.apply({ kind, namespace: "chat", name, annotations: {}, written });
  apply("RetentionMinimum", "tax", { reason: `Tax ${MARKUP}`, minAge: "9d", messages: {} });
  apply("ErasureRequest", "dsr-2291", { reference: "DSR-2291", subjects: { accounts: ["frank"] } });
  await eventually(async () => (await lapse.count("lapse.erasures WHERE effective_at IS NOT NULL")) === 1);
  for (const paused of [true, false])
    await setPause(lapse.engine, lapse.engine.stores.get("default"), "other", paused, { by: MARKUP, reason: MARKUP });
  await eventually(
    async () => (await lapse.count("lapse.daily_totals")) + (await lapse.count("lapse.blocked_rows")) === 2,
  );
  await eventually(() =>
    lapse.count(`lapse.bookmarks WHERE value::text ~ 'DryRun' AND value::text ~ 'Awaiting'`).then(Boolean),
  );

  // Any write fails under these settings.
  const settings = JSON.parse(readFileSync(lapse.configFile, "utf8"));
  settings.stores.default.url += "?options=-c%20default_transaction_read_only%3Don";
  readOnly = join(lapse.folder, "read-only.json");
  writeFileSync(readOnly, JSON.stringify(settings));
  open = await startConsole("--config", readOnly, "--show-holds");
  await eventually(async () => (await open.get("/audit")).includes("is intact"));
});

afterAll(async () => {
  await Promise.all([browser?.close(), ...running.map((each) => each.stop())]);
  await lapse?.stop();
});

test("nothing is shown without the token, and a keyboard alone signs in and looks a record up", async () => {
  for (const path of [...PATHS, "/?token=wrong", "/nowhere"]) {
    const response = await fetch(open.origin + path);
    expect([response.status, (await response.text()).replace(path, "")]).toEqual([
      401,
      expect.not.stringContaining("visit"),
    ]);
  }
  const page = await newPage(open.origin);
  const tabTo = async (name: string, role: "link" | "textbox") => {
    const target = page.getByRole(role, { name }).or(page.getByLabel(name));
    await target.waitFor();
    for (let presses = 0; presses < 12; presses++) {
      await page.keyboard.press("Tab");
      if (await target.evaluate((element) => element === document.activeElement)) return;
    }
    throw new Error(`The keyboard does not reach ${name}.`);
  };
  await page.goto(open.origin);
  expect(await accessibilityFaults(page)).toEqual([]);
  await tabTo("Token", "textbox");
  await page.keyboard.type(`${open.token}\n`);
  await tabTo("Look up", "link");
  await page.keyboard.press("Enter");
  await tabTo("Message id", "textbox");
  await page.keyboard.type(" 3 \n");
  await page.getByText("It is preserved by the hold case-4711.").waitFor();
  expect(page.url()).toBe(`${open.origin}/look-up`);
  expect(await open.get("/look-up", { id: "1", policy: "chat/visits" })).toContain("Destroyed at");
  expect(await open.get("/look-up", { id: "1", policy: "chat/trial" })).toContain("No record has this id");
  expect(await open.get("/look-up", { id: `">${MARKUP}` })).not.toContain("<img");
});

test.each([
  ["a desktop in light", { viewport: { width: 1280, height: 800 }, colorScheme: "light" }],
  ["a phone in dark", { viewport: { width: 320, height: 640 }, colorScheme: "dark" }],
] as const)("on %s every page passes axe-core, says what is so, and keeps markup as text", async (_name, options) => {
  const page = await newPage(open.origin, options);
  await page.goto(open.address);
  expect(page.url()).not.toContain(open.token);
  const texts: Record<string, string> = {};
  for (const path of PATHS) {
    await page.goto(open.origin + path);
    expect([path, await accessibilityFaults(page)]).toEqual([path, []]);
    expect(await page.locator("main img, main b").count()).toBe(0);
    texts[path] = await page.locator("main").innerText();
  }
  expect(texts["/"]).toMatch(/visits cannot delete 1 overdue row.*visits waits for approval.*trial is a dry run/s);
  expect(texts["/schedule"]).toMatch(
    /"<b>'visit".*A row is deleted 30 days after the time in at\..*no policy.*public\.refund/s,
  );
  expect(texts["/policies/chat/visits"]).toMatch(
    /200 more records.*2 records in the last 30 days.*About 200.*refund_of/s,
  );
  expect(texts["/holds"]).toContain(`Inquiry ${MARKUP}`);
  expect(texts["/holds"]).toMatch(
    /chat\/tax.*It keeps messages for 9 days.*chat\/dsr-2291.*0 erased, and 0 still to go/s,
  );
  expect(texts["/audit"]).toContain(MARKUP);
  expect(Object.values(texts).join()).not.toMatch(/what was said|carol|frank/);
});

test("without --show-holds nothing names a hold, and a held record looks like any other that is overdue", async () => {
  const [{ get }, report] = await Promise.all([
    startConsole("--config", readOnly),
    runLapse(["report", "-o", "json", "--config", readOnly], { cwd: lapse.folder }),
  ]);
  for (const path of PATHS) expect(await get(path)).not.toMatch(SECRETS);
  expect(report.stdout).not.toMatch(SECRETS);
  expect(JSON.parse(report.stdout).obligations).toMatchObject(
    [null, "tax", null].map((name) => ({ state: "active", name, kept: 1 })),
  );
  const fateOf = async (id: string) => /Still here[^\n]*/.exec(await get("/look-up", { id }))?.[0].replace(/\d/g, "");
  expect(await fateOf("3")).toContain("--show-holds");
  expect(await fateOf("3")).toBe(await fateOf("4"));

  const verify = (text: string, name: string) => {
    writeFileSync(join(lapse.folder, name), text);
    return runLapse(["report", "verify", join(lapse.folder, name)]);
  };
  const edited = report.stdout.replace('"destroyed": 2', '"destroyed": 3');
  expect(await Promise.all([verify(report.stdout, "signed.json"), verify(edited, "edited.json")])).toMatchObject([
    { code: 0, output: expect.stringContaining("is intact") },
    { code: 1, output: expect.stringContaining("has been changed") },
  ]);
});

test("a report is one file that draws its charts and loads nothing", async () => {
  const file = join(lapse.folder, "report.html");
  expect((await runLapse(["report", "--out", file, "--show-holds", "--config", readOnly])).code).toBe(0);
  const page = await newPage(pathToFileURL(file).href);
  await page.goto(pathToFileURL(file).href);
  expect(await accessibilityFaults(page)).toEqual([]);
  await page.getByRole("link", { name: "chat/visits", exact: true }).click();
  const drawn = `Chart.getChart(document.querySelector(":target canvas"))?.data.datasets[0].data.reduce((sum, day) => sum + day)`;
  expect(await eventually(() => page.evaluate(drawn))).toBe(2);
  expect(await page.locator("#holds").innerText()).toContain(`Inquiry ${MARKUP}`);
  expect(await page.locator(".view").first().innerText()).toMatch(
    /Not kept\s+Data goes.*1 overdue row.*Kept\s+Every hold/s,
  );
  await page.emulateMedia({ media: "print" });
  expect(await page.locator("[id^='policy/']:visible").count()).toBe(1);
});

test("a link survives signing in, Back after a look-up posts nothing, and a dark page prints in dark ink", async () => {
  const page = await newPage(open.origin, { colorScheme: "dark" });
  await page.goto(`${open.origin}/policies/chat/visits`);
  await page.getByLabel("Token").fill(open.token);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Policy chat/visits" }).waitFor();
  await page.waitForLoadState();
  expect(await page.evaluate(`dispatchEvent(new Event("beforeprint")), Chart.defaults.color`)).toBe("#566174");
  await page.goto(`${open.origin}/look-up`);
  await page.getByLabel("Message id").fill("1");
  await page.keyboard.press("Enter");
  await page.getByText("Destroyed at").waitFor();
  await page.getByRole("link", { name: "Audit" }).click();
  await page.goBack();
  await page.getByLabel("Message id").waitFor();
  expect(await open.get("/schedule.csv")).toContain("A row is deleted 30 days after the time in at.");
});

test("an open page marks its reading as old while the store is away, and recovers by itself", async () => {
  const settings = JSON.parse(readFileSync(readOnly, "utf8"));
  const url = new URL(settings.stores.default.url);
  const sockets = new Set<Socket>();
  let isAway = false;
  const storePort = Number(url.port);
  const relay = createServer((near) => {
    if (isAway) return near.destroy();
    sockets.add(near);
    pipeline(near, connect(storePort, "127.0.0.1"), near, () => undefined);
  });
  url.port = String(await freePort());
  relay.listen(Number(url.port), "127.0.0.1");
  onTestFinished(() => void relay.close());
  settings.stores.default.url = url.href;
  writeFileSync(join(lapse.folder, "relayed.json"), JSON.stringify(settings));
  const { origin, token } = await startConsole("--config", "relayed.json");
  const page = await newPage(origin);
  await page.goto(`${origin}/schedule?token=${token}`);
  isAway = true;
  for (const socket of sockets) socket.destroy();
  await page.getByText("this is an old reading").waitFor();
  expect(await page.locator("main").innerText()).toContain("A row is deleted 30 days");
  isAway = false;
  await page.getByText("this is an old reading").waitFor({ state: "detached" });
});

test("a console whose store is away says so, and does not say that all is well", async () => {
  const away = await startConsole("--database-url", `postgres://lapse@127.0.0.1:${await freePort()}/lapse`);
  expect(await away.get("/")).toMatch(/cannot tell whether.*Store default cannot be read.*Cannot connect/s);
  for (const path of ["/holds", "/schedule", "/policies/chat/visits"])
    expect(/<main.*/s.exec(await away.get(path))[0]).toMatch(/^(?!.*There is no).*what it has is unknown/s);
  expect(await away.get("/look-up", { id: "1" })).toContain("Cannot connect");
});
