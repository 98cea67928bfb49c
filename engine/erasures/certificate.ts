import { z } from "zod";
import { sha256 } from "../crypto/hashes.ts";
import { publicKeyOf, type Signed, signStatement, statementIsSigned } from "../crypto/signatures.ts";
import { keyringFor } from "../db/installation.ts";
import type { Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { type VacuumInWords, vacuumsIn } from "../expiry/sources.ts";
import { formatInstant } from "../rules/instant.ts";
import { Refusal } from "../rules/refusal.ts";
import { erasuresNamed, type StoredErasure } from "./erasures.sql.ts";
import { type ErasureReport, reportErasures } from "./report.ts";

const KIND = "ErasureCertificate";

export interface Certificate
  extends Omit<ErasureReport, "reached" | "unmapped">,
    Partial<Pick<ErasureReport, "unmapped">> {
  kind: typeof KIND;
  format: 1;
  issuedAt: string;
  /** Whether its rows are still in their tables' pages and statistics. */
  vacuums?: Omit<VacuumInWords, "namespace" | "freeBytes">[];
  publicKey: string;
}

/** A request's name. The hash tells apart references that differ only in what a name cannot have, such as DSR/1 and dsr-1. */
export function nameFor(reference: string): string {
  const words = reference
    .normalize("NFKD")
    .toLowerCase()
    .match(/[a-z0-9]+/g) ?? ["erasure"];
  return `${words.join("-").slice(0, 40).replace(/-$/, "")}-${sha256(reference).slice(0, 12)}`;
}

/** The one request of this name, or of the name for this reference, and the stores that have it. Every store must answer. */
export async function locateErasure(
  engine: Engine,
  given: string,
  wanted: string | undefined,
): Promise<{ namespace: string; name: string; stores: Store[] }> {
  const stores = [...engine.stores.values()];
  const find = (name: string): Promise<StoredErasure[][]> =>
    Promise.all(stores.map(({ database }) => erasuresNamed(database, wanted ?? null, [name])));
  const name = (await find(given)).flat().length > 0 ? given : nameFor(given.trim());
  const found = await find(name);
  const [namespace, ...others] = new Set(found.flat().map((erasure) => erasure.namespace));
  if (namespace === undefined)
    throw new Refusal(
      "notFound",
      `No erasure request named ${given} has taken effect. If there is one, its status says why.`,
    );
  if (others.length > 0)
    throw new Refusal(
      "invalid",
      `There is a request named ${name} in ${[namespace, ...others].join(" and ")}. Choose with -n.`,
    );
  if (found.flat().some(({ isContested }) => isContested))
    throw new Refusal(
      "invalid",
      `The request ${name} now names other accounts than those that were erased, and has erased nothing. File it under a name of its own.`,
    );
  return { namespace, name, stores: stores.filter((_, index) => found[index]?.length) };
}

/** A signed statement of what has gone and what is kept, as of now. */
export async function issueCertificate(
  engine: Engine,
  given: string,
  wanted: string | undefined,
): Promise<Signed<Certificate>> {
  const { namespace, name, stores } = await locateErasure(engine, given, wanted);
  const reports = await reportErasures(engine, [...engine.stores.values()], namespace, [name], false, true);
  const { reached: _, ...report } = reports[0] as ErasureReport;
  const snapshot = await (stores[0] as Store).snapshot(namespace);
  const keyring = keyringFor(engine, snapshot);
  const vacuums = (await Promise.all(stores.map((store) => vacuumsIn(engine, store))))
    .flat()
    .flatMap(({ namespace: own, freeBytes: _, ...each }) =>
      own === namespace &&
      report.places.some(({ store, policy, erased }) => store === each.store && policy === each.policy && erased > 0)
        ? each
        : [],
    );
  return signStatement(keyring, {
    kind: KIND,
    format: 1,
    issuedAt: formatInstant(snapshot.now),
    ...report,
    vacuums,
    publicKey: publicKeyOf(keyring),
  });
}

const envelope = z.looseObject({ kind: z.literal(KIND), publicKey: z.string(), signature: z.string() });

/** Checks a certificate with no database: against `trustedKey`, or else against the key that it carries. */
export function verifyCertificate(text: string, trustedKey: string | undefined): Certificate {
  let certificate: z.output<typeof envelope>;
  try {
    certificate = envelope.parse(JSON.parse(text));
  } catch {
    throw new Refusal("invalid", "This is not a certificate as `lapse erasure certificate` prints it.");
  }
  if (statementIsSigned(trustedKey ?? certificate.publicKey, certificate)) return certificate as unknown as Certificate;
  throw new Refusal("invalid", "The certificate was changed, or was not signed with this key.");
}
