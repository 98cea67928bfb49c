import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { afterAll, expect, test } from "vitest";
import { parse } from "yaml";
import { createAuthenticator } from "../../api/auth.ts";
import { createLog } from "../../engine/runtime/log.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { freePort, ROOT } from "../support/processes.ts";

const { publicKey, privateKey } = await generateKeyPair("RS256");
const answers = {
  "/keys": [200, {}, JSON.stringify({ keys: [{ ...(await exportJWK(publicKey)), kid: "1", use: "sig" }] })],
  "/moved": [302, { location: "/keys" }],
  "/page": [200, {}, "<html>"],
  "/discovery": [200, {}, "{}"],
};
const server = createServer(({ url }, response) => {
  const [status, headers, body] = answers[url] ?? [404];
  response.writeHead(status, headers).end(body);
});
await once(server.listen(0, "127.0.0.1"), "listening");
afterAll(() => void server.close());
const origin = `http://127.0.0.1:${server.address().port}`;
const now = () => Math.floor(Date.now() / 1000);

/** Checks tokens with these issuers, whose keys are all served from here. A token is from the first unless it says otherwise. */
function trusting(issuers, jwksUrl = `${origin}/keys`) {
  const logged = [];
  const auth = { issuers: issuers.map((issuer) => ({ ...issuer, jwksUrl })) };
  const settings = settingsSchema.parse({ stores: { default: { url: "postgres://unused" } }, auth });
  const authenticate = createAuthenticator(settings.auth, createLog("info", { write: (line) => logged.push(line) }));
  const check = async (claims: object, kid = "1") => {
    const token = new SignJWT({ iss: issuers[0].issuer, exp: now() + 3600, ...claims });
    return authenticate(await token.setProtectedHeader({ alg: "RS256", kid }).sign(privateKey));
  };
  return { check, logged };
}

function documented(provider: string) {
  const section = readFileSync(join(ROOT, "docs/install.md"), "utf8").split(`## ${provider}\n`)[1];
  return parse(/```yaml\n(.*?)```/s.exec(section)[1]).auth.issuers;
}

const auth0 = { aud: ["https://lapse.example.com", "https://example.eu.auth0.com/userinfo"] };
const keycloak = { aud: ["lapse", "account"], scope: "openid profile" };

test.each([
  [
    "Microsoft Entra ID",
    { aud: "CLIENT_ID", sub: "pairwise", oid: "alice", scp: "Chat.Use Lapse.Service" },
    { aud: "api://lapse", sub: "app", oid: "app", roles: ["Other", "Lapse.Service"] },
  ],
  [
    "Okta",
    { aud: "api://default", sub: "alice", scp: ["openid"], scope: "lapse:service" },
    { aud: "api://default", sub: "app", scp: ["lapse:service"] },
  ],
  [
    "Amazon Cognito",
    { aud: "APP_CLIENT_ID", token_use: "id", sub: "alice", "custom:namespace": "chat" },
    { client_id: "BACKEND_CLIENT_ID", token_use: "access", sub: "app", scope: "other/read lapse/service" },
  ],
  [
    "Auth0",
    { ...auth0, sub: "alice", "https://example.com/namespace": "chat", scope: "openid", permissions: [] },
    { ...auth0, sub: "app", "https://example.com/namespace": "chat", permissions: ["lapse:service"] },
  ],
  [
    "Keycloak",
    { ...keycloak, sub: "alice", realm_access: { roles: ["offline_access"] } },
    { ...keycloak, sub: "app", realm_access: { roles: ["lapse-service"] } },
  ],
])("the manual's settings for %s tell a user from a backend, and refuse another audience", async (name, user, app) => {
  const { check } = trusting(documented(name));
  expect(await check(user)).toMatchObject({ namespace: "chat", account: "alice", service: false });
  expect(await check(app)).toMatchObject({ namespace: "chat", account: "app", service: true });
  for (const claims of [user, app]) {
    for (const other of ["other", undefined])
      await expect(check({ ...claims, aud: other, client_id: other })).rejects.toThrow("not an accepted audience");
  }
});

const plain = { issuer: "id", audience: "lapse" };
const alice = { aud: "lapse", sub: "alice", ns: "chat" };

test("a fixed namespace outranks the token's, and a named claim is held to the issuer's namespaces", async () => {
  expect((await trusting([{ ...plain, namespace: "billing" }]).check(alice)).namespace).toBe("billing");
  const { check } = trusting([{ ...plain, namespaces: ["chat"], claims: { namespace: "tenant", account: "user.id" } }]);
  await expect(check({ ...alice, tenant: "billing" })).rejects.toThrow("not trusted for its namespace");
  await expect(check({ ...alice, tenant: ["chat"], user: { id: "a" } })).rejects.toThrow("tenant claim");
  await expect(check({ ...alice, tenant: "chat", user: null })).rejects.toThrow("user.id claim");
});

test("each entry of an issuer that is listed twice keeps its own namespaces", async () => {
  const { check } = trusting([plain, { ...plain, audience: "second", namespaces: ["billing"] }]);
  expect((await check({ ...alice, aud: "second", ns: "billing" })).namespace).toBe("billing");
  await expect(check({ ...alice, aud: "second" })).rejects.toThrow("not an accepted audience");
});

test("an issuer's clock may be a little off, and no more", async () => {
  const { check } = trusting([plain]);
  await check({ ...alice, nbf: now() + 20 });
  expect((await check({ ...alice, exp: now() - 1 })).validUntil).toBeGreaterThan(Date.now());
  await expect(check({ ...alice, nbf: now() + 300 })).rejects.toThrow("nbf");
  await expect(check({ ...alice, exp: now() - 31 })).rejects.toThrow("exp");
});

test.each([
  ["HTTP 404", `${origin}/missing`],
  ["redirects are not followed", `${origin}/moved`],
  ["as JSON", `${origin}/page`],
  ["malformed", `${origin}/discovery`],
  ["ECONNREFUSED", `http://127.0.0.1:${await freePort()}`],
  ["credentials", `${origin.replace("//", "//user:hunter2@")}/keys`],
])("keys that cannot be fetched are an outage, logged once with its cause: %s", async (cause, jwksUrl) => {
  const { check, logged } = trusting([plain], jwksUrl);
  for (const _ of [1, 2]) await expect(check(alice)).rejects.toMatchObject({ kind: "unavailable" });
  expect(logged).toEqual([expect.stringContaining(cause)]);
  expect(logged[0]).not.toContain("hunter2");
});

test("a token under an unknown key is refused, and is no outage", async () => {
  const { check, logged } = trusting([plain]);
  await expect(check(alice, "unknown")).rejects.toMatchObject({ kind: "unauthenticated" });
  expect(logged).toEqual([]);
});
