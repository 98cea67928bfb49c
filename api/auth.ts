import { decodeJwt, decodeProtectedHeader, errors, type JWTPayload, jwtVerify, SignJWT } from "jose";
import type { Caller } from "../engine/expiry/sources.ts";
import { SECOND } from "../engine/rules/duration.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { NAMESPACE_NAME } from "../engine/rules/resource.ts";
import type { Logger } from "../engine/runtime/log.ts";
import { type IssuerSettings, isOpenTo, type Settings } from "../engine/runtime/settings.ts";
import { identifier } from "../engine/sources/wire.ts";
import { openKeySet } from "./keySets.ts";

export const SERVICE_SCOPE = "lapse:service";

/** For an issuer whose clock is not quite ours. */
const CLOCK_TOLERANCE = 30 * SECOND;

export interface Authenticated extends Caller {
  /** When the token ends. Infinity if it does not say. */
  validUntil: number;
}

function refuse(cause: string): Refusal {
  return new Refusal("unauthenticated", `The token was refused: ${cause}.`);
}

/** Where a token says who its bearer is. */
type Dialect = Pick<IssuerSettings, "claims" | "namespace" | "serviceScope">;

const OWN_DIALECT: Dialect = {
  claims: { account: "sub", namespace: "ns", scope: "scope", audience: "aud" },
  serviceScope: SERVICE_SCOPE,
};

/** Checks tokens against the installation's issuers, each within its own namespaces, or against the shared secret. */
export function createAuthenticator(
  settings: Settings["auth"],
  log: Logger,
): (token: string | undefined) => Promise<Authenticated> {
  const issuers = settings.issuers.map((issuer) => ({ ...issuer, keys: openKeySet(issuer, log) }));
  // Given as bytes, it would be imported again for every token.
  const secret =
    settings.secret !== undefined &&
    crypto.subtle.importKey("raw", Buffer.from(settings.secret), { name: "HMAC", hash: "SHA-256" }, false, ["verify"]);

  async function verify(token: string): Promise<Authenticated> {
    if (secret && decodeProtectedHeader(token).alg === "HS256")
      return callerOf((await jwtVerify(token, await secret, { algorithms: ["HS256"] })).payload, OWN_DIALECT, 0);
    // These claims pick the entry whose keys must then vouch for them.
    const claimed = decodeJwt(token);
    const entries = issuers.filter(
      (entry) => entry.issuer === claimed.iss && isOpenTo(entry, String(namespaceOf(claimed, entry))),
    );
    if (entries.length === 0) throw refuse("its issuer is not trusted for its namespace");
    const trusted = entries.find((entry) => isMeantFor(claimed, entry));
    if (!trusted) throw refuse(`its ${entries[0]?.claims.audience} claim is not an accepted audience`);
    const options = { issuer: trusted.issuer, requiredClaims: ["exp"], clockTolerance: CLOCK_TOLERANCE / SECOND };
    return callerOf((await jwtVerify(token, trusted.keys, options)).payload, trusted, CLOCK_TOLERANCE);
  }

  return async (token) => {
    if (!token) throw new Refusal("unauthenticated", "Send a JWT as `Authorization: Bearer <token>`.");
    return verify(token).catch((error: Error) => {
      throw error instanceof Refusal
        ? error
        : refuse(error instanceof errors.JOSEError ? error.message : "it is not a JWT");
    });
  };
}

function callerOf(payload: JWTPayload, dialect: Dialect, tolerance: number): Authenticated {
  const { claims, serviceScope } = dialect;
  const account = identifier.safeParse(claim(payload, claims.account));
  if (!account.success) throw refuse(`its ${claims.account} claim is not an account id`);
  const namespace = namespaceOf(payload, dialect);
  if (typeof namespace !== "string" || !NAMESPACE_NAME.test(namespace))
    throw refuse(`its ${claims.namespace} claim is not a namespace`);
  const scopes = [claims.scope].flat().flatMap((name) => {
    const granted = claim(payload, name);
    return typeof granted === "string" ? granted.split(" ") : granted;
  });
  return {
    namespace,
    account: account.data,
    service: scopes.includes(serviceScope),
    validUntil: (payload.exp ?? Infinity) * SECOND + tolerance,
  };
}

function namespaceOf(payload: JWTPayload, { namespace, claims }: Dialect): unknown {
  return namespace ?? claim(payload, claims.namespace);
}

function isMeantFor(payload: JWTPayload, { audience, claims }: IssuerSettings): boolean {
  const named = [claim(payload, claims.audience)].flat();
  return [audience].flat().some((accepted) => named.includes(accepted));
}

/** By its whole name, since Auth0's are URLs, or else as a path, since Keycloak's are nested. */
function claim(payload: JWTPayload, name: string): unknown {
  const path = Object.hasOwn(payload, name) ? [name] : name.split(".");
  return path.reduce<unknown>((parent, key) => (parent as JWTPayload | undefined)?.[key], payload);
}

/** For trials and tests. In production the platform issues tokens. */
export function signToken(secret: string, { namespace, account, service }: Caller): Promise<string> {
  return new SignJWT({ ns: namespace, ...(service && { scope: SERVICE_SCOPE }) })
    .setProtectedHeader({ alg: "HS256" })
    .setSubject(account)
    .setExpirationTime("7d")
    .sign(new TextEncoder().encode(secret));
}
