import { createPrivateKey, createPublicKey, type KeyObject, sign, verify } from "node:crypto";
import { canonicalJson } from "./hashes.ts";
import type { Keyring } from "./keyring.ts";

export type Signed<T> = T & { signature: string };

function privateKey(keyring: Keyring): KeyObject {
  return createPrivateKey({ key: Buffer.from(keyring.signingKey, "base64"), format: "der", type: "pkcs8" });
}

/** In PEM, as OpenSSL reads it. */
export function publicKeyOf(keyring: Keyring): string {
  return createPublicKey(privateKey(keyring)).export({ format: "pem", type: "spki" }).toString();
}

export function signBytes(keyring: Keyring, bytes: Uint8Array): Buffer {
  return sign(null, bytes, privateKey(keyring));
}

export function bytesAreSigned(publicKey: string, bytes: Uint8Array, signature: Uint8Array): boolean {
  return verify(null, bytes, publicKey, signature);
}

export function signStatement<T extends object>(keyring: Keyring, statement: T): Signed<T> {
  return { ...statement, signature: signBytes(keyring, Buffer.from(canonicalJson(statement))).toString("base64") };
}

export function statementIsSigned(publicKey: string, { signature, ...statement }: Signed<object>): boolean {
  return bytesAreSigned(publicKey, Buffer.from(canonicalJson(statement)), Buffer.from(signature, "base64"));
}
