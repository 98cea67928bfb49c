import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from "jose";
import { afterAll, expect, test } from "vitest";
import { openApiDocument } from "../../api/openapi.ts";
import { eventually, freePort } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { newTenant, past } from "../support/tenant.ts";

const trusted = await generateKeyPair("ES256");
const keySet = JSON.stringify({ keys: [await exportJWK(trusted.publicKey)] });
const issuer = createServer((_, response) => response.end(keySet));
await once(issuer.listen(0, "127.0.0.1"), "listening");
afterAll(() => void issuer.close());
const issuers = [
  { issuer: "id", jwksUrl: `http://127.0.0.1:${issuer.address().port}`, audience: "lapse", namespaces: ["chat"] },
  { issuer: "away", jwksUrl: `http://127.0.0.1:${await freePort()}`, audience: "lapse" },
];
const lapse = lapseForFile({ settings: { auth: { issuers, secret: "a secret that is only for tests" } } });

const ROUTES = Object.entries(openApiDocument().paths).flatMap(([path, methods]) =>
  Object.keys(methods).map((method) => ({ method: method.toUpperCase(), path })),
);
const CLAIMS = { iss: "id", aud: "lapse", sub: "alice", ns: "chat", exp: Math.floor(Date.now() / 1000) + 3600 };
const signed = (claims = {}, key = trusted.privateKey, alg = "ES256") =>
  new SignJWT({ ...CLAIMS, ...claims }).setProtectedHeader({ alg }).sign(key);
const statusWith = async (token: string, method = "GET", path = "/v1/conversations") =>
  (await fetch(lapse.url + path, { method, headers: { authorization: `Bearer ${token}` } })).status;

/** What every route that takes a message's or its media's id answers, with the volatile headers left out. */
async function answersAbout(t, account: string, { messageId, mediaId }) {
  const answers = [];
  for (const { method, path } of ROUTES.filter((route) => /^\/v1\/(messages|media)\/\{id\}/.test(route.path))) {
    const { status, body, headers } = await t.call(
      account,
      method,
      path.replace("{id}", path.includes("media") ? mediaId : messageId),
    );
    answers.push({
      method,
      path,
      status,
      body,
      headers: [...headers].filter(([name]) => !/^(date|x-ratelimit)/.test(name)),
    });
  }
  return answers;
}

const UNKNOWN = { messageId: randomUUID(), mediaId: randomUUID() };

test("every route refuses a token that is expired, unsigned, or not meant for this audience and namespace", async () => {
  expect(await statusWith(await signed())).toBe(200);
  expect(ROUTES.length).toBeGreaterThan(20);
  const refused = {
    none: "",
    garbage: "a.b.c",
    unsigned: new UnsecuredJWT(CLAIMS).encode(),
    expired: await signed({ exp: 1 }),
    endless: await signed({ exp: undefined }),
    audience: await signed({ aud: "other" }),
    issuer: await signed({ iss: "other" }),
    namespace: await signed({ ns: "billing" }),
    account: await signed({ sub: undefined }),
    key: await signed({}, (await generateKeyPair("ES256")).privateKey),
    secret: await signed({}, Buffer.from(keySet), "HS256"),
  };
  for (const { method, path } of [...ROUTES, { method: "GET", path: "/v1/sync/live" }]) {
    for (const [fault, token] of Object.entries(refused))
      expect(await statusWith(token, method, path.replace("{id}", "x")), `${fault}: ${method} ${path}`).toBe(401);
  }
});

test("an issuer whose keys cannot be fetched is an outage, not a bad token", async () => {
  expect(await statusWith(await signed({ iss: "away" }))).toBe(503);
});

test("only a backend sets members and registers expiries", async () => {
  const backendRoutes = ROUTES.filter(
    ({ method, path }) => path.includes("expiries") || (method === "PUT" && path.includes("conversations")),
  );
  expect(backendRoutes).toHaveLength(6);
  for (const { method, path } of backendRoutes)
    expect(await statusWith(await signed({ scope: "lapse:services" }), method, path.replace("{id}", "x"))).toBe(403);
});

test("to a non-member, and to the same account in another namespace, a message never existed", async () => {
  const [own, other] = [await newTenant(lapse, { messages: { maxAge: "1h", saving: true } }), await newTenant(lapse)];
  await own.conversation("private", ["alice", "bob"]);
  await own.call("alice", "PUT", "/v1/devices/phone");
  const mediaId = await own.upload("media");
  const sent = { ...(await own.send({ mediaIds: [mediaId] }, "alice", "private")), mediaId };
  const before = (await own.act("alice", "GET", sent)).body;
  for (const [t, account] of [
    [own, "carol"],
    [own, "backend"],
    [other, "alice"],
    [other, "backend"],
  ]) {
    const answers = await answersAbout(t, account, sent);
    expect(answers.map(({ status }) => status)).toEqual(Array(8).fill(404));
    expect(answers).toEqual(await answersAbout(t, account, UNKNOWN));
    expect((await t.call(account, "GET", "/v1/conversations/private/messages")).status).toBe(404);
    expect(
      (await t.call(account, "POST", "/v1/messages", { conversationId: "private", ciphertext: "aGk=" })).status,
    ).toBe(404);
    expect((await t.call(account, "GET", "/v1/sync?deviceId=phone")).status).toBe(404);
    await t.call(account, "DELETE", "/v1/devices/phone");
    await t.call(account, "PUT", "/v1/devices/own");
    const seen = [
      await t.call(account, "GET", "/v1/conversations"),
      await t.call(account, "GET", "/v1/sync?deviceId=own"),
    ];
    expect(JSON.stringify(seen)).not.toMatch(new RegExp(`private|${sent.messageId}`));
  }
  expect((await own.act("alice", "GET", sent)).body).toEqual(before);
  expect((await own.call("alice", "GET", "/v1/sync?deviceId=phone")).status).toBe(200);
});

test.concurrent.each(["timer", "delete", "open"])(
  "a held message ended by its %s looks destroyed through every route and event",
  async (ending) => {
    async function story(held: boolean) {
      const t = await newTenant(lapse, {
        messages: { maxAge: "1h", afterAllViewed: "0s", fetchGrace: "1s", saving: true },
      });
      if (held) await t.hold("case", { subjects: { accounts: ["bob"] } });
      await t.call("bob", "PUT", "/v1/devices/phone");
      const sync = async (cursor = "") =>
        (await t.call("bob", "GET", `/v1/sync?deviceId=phone${cursor && `&cursor=${cursor}`}`)).body;
      const { nextCursor } = await sync();
      const mediaId = await t.upload("media");
      const sent = { ...(await t.send({ mediaIds: [mediaId], ttlSeconds: ending === "timer" ? 2 : 600 })), mediaId };
      if (ending === "timer") await past(sent.expiresAt);
      else await (ending === "delete" ? t.act("alice", "DELETE", sent) : t.act("bob", "POST /open", sent, "key"));
      await (held ? t.kept(sent) : t.destroyed(sent));
      const seen = [
        await answersAbout(t, "alice", sent),
        await answersAbout(t, "bob", sent),
        await t.act("bob", "POST /open", sent, "key"),
        await t.call("bob", "GET", "/v1/conversations/c/messages?limit=1"),
        await t.call("alice", "POST", "/v1/messages", { conversationId: "c", ciphertext: "aGk=", mediaIds: [mediaId] }),
      ];
      if (held) await t.release("case");
      await t.destroyed(sent);
      const events = await eventually(async () => {
        const page = await sync(nextCursor);
        return page.events.some(({ type }) => type === "message.delete") && page.events;
      });
      return JSON.stringify([seen, events])
        .replaceAll(sent.messageId, "id")
        .replace(/\d{4}-[-\d]+T[:.\d]+Z/g, "time");
    }
    const [held, destroyed] = await Promise.all([story(true), story(false)]);
    expect(JSON.parse(held)).toEqual(JSON.parse(destroyed));
  },
);
