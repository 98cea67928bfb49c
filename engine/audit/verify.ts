import { CHAIN_START, type Link, linkHash, trimProof } from "../crypto/chain.ts";
import { sha256 } from "../crypto/hashes.ts";
import { publicKeyOf, statementIsSigned } from "../crypto/signatures.ts";
import { type Installation, keyringFor } from "../db/installation.ts";
import { storeState } from "../db/state.sql.ts";
import type { Store } from "../db/store.ts";
import { hashAt, lastTrim, sealedEntries, unsealedEntries } from "./entries.sql.ts";
import type { Gap } from "./gaps.ts";
import type { Checkpoint } from "./seal.ts";

const PAGE = 500;
const PROBLEMS_SHOWN = 100;

export interface Verification {
  store: string;
  entries: number;
  /** Records that those entries are receipts for. */
  receipts: number;
  /** Written and not yet chained. A worker chains them within a second. */
  unsealed: number;
  checkpoints: number;
  /** Entries up to here were written under a keyring that was abandoned, and cannot be checked. */
  abandonedThrough: number;
  problems: string[];
  /** The checkpoints that the log lacks, among those problems. */
  lost: Checkpoint[];
  /** The losses that someone has acknowledged, in words. */
  gaps: string[];
}

/** Checks a store's whole chain, and that it still has each checkpoint. It writes nothing. */
export async function verifyAudit(
  engine: Installation,
  store: Store,
  checkpoints: readonly Checkpoint[],
): Promise<Verification> {
  await store.requireSchema();
  const { database } = store;
  const { id: storeId, keyringId } = await storeState(database);
  const keyring = keyringFor(engine, { store, keyringId });
  const problems: string[] = [];
  const report = (problem: string): void => void (problems.length < PROBLEMS_SHOWN && problems.push(problem));
  const trimmedThrough = async (): Promise<number> => {
    const { through, proof } = await lastTrim(database);
    return proof === trimProof(keyring, storeId, through) ? through : 0;
  };

  const abandonedThrough = keyring.abandonedThrough?.[storeId] ?? 0;
  const counts = { entries: 0, receipts: 0 };
  const acknowledged: Gap[] = [];
  let last: Link | undefined = abandonedThrough > 0 ? undefined : CHAIN_START;
  for (let page = await sealedEntries(database, abandonedThrough, PAGE); page.length > 0; ) {
    for (const entry of page) {
      const { position, kind, detail } = entry;
      if (entry.hash !== linkHash(keyring, storeId, entry, entry))
        report(`Entry ${position} was edited, or moved from its place.`);
      else if (kind === "hold" && sha256(entry.holdScope) !== detail.scopeDigest)
        report(`The subjects of hold entry ${position} were edited or removed.`);
      if (last) {
        const holdsMissing = entry.holdEntries - last.holdEntries - (kind === "hold" ? 1 : 0);
        // Asked again at each gap, since the log may be trimmed while it is being read.
        if (position > last.position + 1 && position - 1 > (await trimmedThrough()))
          report(`Entries ${last.position + 1} to ${position - 1} were removed.`);
        else if (holdsMissing > 0) report(`${holdsMissing} hold entries before entry ${position} were removed.`);
        else if (position === last.position + 1 && entry.previous !== last.hash)
          report(`Entry ${position} does not follow from entry ${last.position}.`);
      }
      if (kind === "gap" && statementIsSigned(publicKeyOf(keyring), detail as Gap)) acknowledged.push(detail as Gap);
      last = entry;
      counts.entries++;
      counts.receipts += kind === "receipt" || kind === "move" ? Number(detail.records) : 0;
    }
    page = await sealedEntries(database, last?.position ?? 0, PAGE);
  }

  const floor = await trimmedThrough();
  const [lost, gaps]: [Checkpoint[], string[]] = [[], []];
  for (const checkpoint of checkpoints) {
    const which = `The checkpoint of ${checkpoint.at}, at entry ${checkpoint.position},`;
    const hash = await hashAt(database, checkpoint.position);
    if (!statementIsSigned(publicKeyOf(keyring), checkpoint)) report(`${which} is not signed by this keyring.`);
    else if (checkpoint.storeId !== storeId) report(`${which} is of another database: the store was replaced.`);
    else if (hash !== checkpoint.hash && (hash !== undefined || checkpoint.position > floor)) {
      const gap = acknowledged.find((each) => each.storeId === storeId && each.lost.includes(checkpoint.hash));
      if (gap) gaps.push(`${which} is not in the log. ${gap.by} has acknowledged that: ${gap.reason}`);
      else {
        lost.push(checkpoint);
        report(`${which} is not in the log: its tail was cut off, or the store was restored from before then.`);
      }
    }
  }
  const unsealed = (await unsealedEntries(database, 10_000)).length;
  return {
    store: store.name,
    ...counts,
    unsealed,
    checkpoints: checkpoints.length,
    abandonedThrough,
    problems,
    lost,
    gaps,
  };
}
