import {
  createRemoteJWKSet,
  decodeJwt,
  decodeProtectedHeader,
  errors,
  type JWTPayload,
  jwtVerify,
  SignJWT,
} from "jose";
import type { Caller } from "../engine/lifecycle/engine.ts";
import { NAMESPACE_NAME } from "../engine/rules/manifest.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { identifier } from "../engine/rules/wire.ts";
import { isOpenTo, type Settings } from "../engine/runtime/settings.ts";

export const SERVICE_SCOPE = "lapse:service";

export interface Authenticated extends Caller {
  /** When the token ends. Infinity if it does not say. */
  validUntil: number;
}

function refuse(cause: string): Refusal {
  return new Refusal("unauthenticated", `The token was refused: ${cause}.`);
}

/** Checks tokens against the installation's issuers, each within its own namespaces, or against the shared secret. */
export function createAuthenticator(settings: Settings["auth"]): (token: string | undefined) => Promise<Authenticated> {
  const issuers = settings.issuers.map((issuer) => ({ ...issuer, keys: createRemoteJWKSet(new URL(issuer.jwksUrl)) }));
  const secret = settings.secret === undefined ? undefined : new TextEncoder().encode(settings.secret);

  async function verify(token: string): Promise<JWTPayload> {
    if (secret && decodeProtectedHeader(token).alg === "HS256")
      return (await jwtVerify(token, secret, { algorithms: ["HS256"] })).payload;
    const { iss, ns } = decodeJwt(token);
    const trusted = issuers.find((issuer) => issuer.issuer === iss && isOpenTo(issuer, String(ns)));
    if (!trusted) throw refuse("its issuer is not trusted for its namespace");
    const options = { issuer: trusted.issuer, audience: trusted.audience, requiredClaims: ["exp"] };
    try {
      return (await jwtVerify(token, trusted.keys, options)).payload;
    } catch (error) {
      const code = (error as { code?: string }).code;
      const keysAway =
        !(error instanceof errors.JOSEError) ||
        ["ERR_JOSE_GENERIC", "ERR_JWKS_TIMEOUT", "ERR_JWKS_INVALID"].includes(code ?? "");
      throw keysAway ? new Refusal("unavailable", "The issuer's keys could not be fetched.") : error;
    }
  }

  return async (token) => {
    if (!token) throw new Refusal("unauthenticated", "Send a JWT as `Authorization: Bearer <token>`.");
    const { sub, ns, scope, exp } = await verify(token).catch((error: Error) => {
      throw error instanceof Refusal
        ? error
        : refuse(error instanceof errors.JOSEError ? error.message : "it is not a JWT");
    });
    const account = identifier.safeParse(sub);
    if (!account.success) throw refuse("its sub claim is not an account id");
    if (typeof ns !== "string" || !NAMESPACE_NAME.test(ns)) throw refuse("its ns claim is not a namespace");
    const scopes = Array.isArray(scope) ? scope : String(scope).split(" ");
    return {
      namespace: ns,
      account: account.data,
      service: scopes.includes(SERVICE_SCOPE),
      validUntil: (exp ?? Infinity) * 1000,
    };
  };
}

/** For trials and tests. In production the platform issues tokens. */
export function signToken(secret: string, { namespace, account, service }: Caller): Promise<string> {
  return new SignJWT({ ns: namespace, ...(service && { scope: SERVICE_SCOPE }) })
    .setProtectedHeader({ alg: "HS256" })
    .setSubject(account)
    .setExpirationTime("7d")
    .sign(new TextEncoder().encode(secret));
}
