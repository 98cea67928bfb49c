// Reads the witnessed deletes and the final state, without asking Lapse.
import { readFileSync } from "node:fs";
import { query } from "../support/postgres.ts";
import type { Destruction, Evidence } from "./checker/history.ts";
import { NAMESPACE, type World } from "./world.ts";

/** Its length is a multiple of three, so that its base64 begins that of every body. */
export const CONTENT_MARK = "for your eyes only";

function witnessed(url: string): Promise<Destruction[]> {
  return query(
    url,
    `SELECT source, id, date_part('epoch', at) * 1000 AS at, false AS lost,
            date_part('epoch', pg_xact_commit_timestamp(xmin)) * 1000 AS "committedAt" FROM public.witness`,
  );
}

/** What `read` finds on the primary, and then what only a former one has. Those must be running. */
export async function withLost<T extends { id: string; at: number }>(
  world: World,
  read: (url: string) => Promise<T[]>,
) {
  const kept = await read(world.storeUrl());
  const known = new Set(kept.map(({ id, at }) => id + at));
  const former = await Array.fromAsync(world.formerPrimaries, (server) => read(world.storeUrl(server)));
  const lost = former.flat().filter(({ id, at }) => !known.has(id + at));
  return [...kept, ...lost.map((change) => ({ ...change, lost: true }))];
}

export async function listBlobs({ minio }: World) {
  const ids = (await minio.keysIn(minio.settings)).map((key) => key.replace("lapse/", ""));
  return { at: Date.now(), ids };
}

export function scrapeMetrics({ members }: World) {
  return Promise.all(
    [...members].map(async ({ role, healthPort }) => {
      const response = await fetch(`http://127.0.0.1:${healthPort}/metrics`);
      if (!response.ok) throw new Error(`The ${role} serves no metrics.`);
      return response.text();
    }),
  );
}

/** Lapse's processes must have stopped. `at` is when the last record that has to be gone fell due. */
export async function gatherEvidence(
  world: World,
  at: number,
  blobsWhileHeld: Evidence["blobsWhileHeld"],
  metrics: string[],
) {
  const column = async (text: string, url = world.storeUrl()) =>
    (await query(url, text)).map((row) => Object.values(row)[0] as string);
  for (const server of world.formerPrimaries) await server.boot();
  const destructions = [...(await withLost(world, witnessed)), ...(await witnessed(world.keysUrl)), ...world.purges];
  const evidence: Evidence = {
    at,
    namespace: NAMESPACE,
    destructions,
    remaining: {
      messages: await column("SELECT id FROM lapse.messages"),
      external: await column("SELECT id FROM lapse.externals"),
      table: await column("SELECT id FROM event"),
      keys: await column("SELECT id FROM lapse_keys.keys", world.keysUrl),
      blobs: (await listBlobs(world)).ids,
    },
    blobsWhileHeld,
    receipts: await column(
      `SELECT encode(receipts, 'hex') FROM lapse.audit WHERE kind = 'receipt' AND namespace = '${NAMESPACE}'`,
    ),
    hashKey: JSON.parse(readFileSync(world.keyringFile, "utf8")).hashKey,
    written: [
      ...metrics,
      ...world.everyProcess.map(({ name, output }) => `${name}\n${output()}`),
      ...(await column("SELECT detail::text FROM lapse.audit UNION ALL SELECT data::text FROM lapse_jobs.job")),
    ].join("\n"),
    contentMark: CONTENT_MARK,
  };
  return evidence;
}
