// Writes rules through the engine's own functions, as the operator does.
import { sha256 } from "../../engine/crypto/hashes.ts";
import { beginConfirmation } from "../../engine/db/state.sql.ts";
import { placeErasure, resolveErasure } from "../../engine/erasures/write.ts";
import { holdTable } from "../../engine/holds/holds.sql.ts";
import { placeHold, releaseHold } from "../../engine/holds/write.ts";
import { storedMaps } from "../../engine/maps/maps.sql.ts";
import { admitMap, writeMap } from "../../engine/maps/write.ts";
import { minimumTable } from "../../engine/minimums/minimums.sql.ts";
import { placeMinimum, releaseMinimum } from "../../engine/minimums/write.ts";
import { confirmRules } from "../../engine/policies/stops.ts";
import { policyHeads } from "../../engine/policies/versions.sql.ts";
import { writePolicy } from "../../engine/policies/write.ts";
import { dataMapSpec } from "../../engine/rules/dataMap.ts";
import { holdSpec, scopeOf } from "../../engine/rules/hold.ts";
import { policySpec } from "../../engine/rules/policy.ts";
import type { Erasure } from "./promises.ts";
import type { Rig } from "./rig.ts";
import type { Kept, Kind, PolicyTerms } from "./steps.ts";

export const namespace = "model";
const REASON = { reason: "A model" };

const duration = (hours: number) => `${hours * 60 + 30}m`;

function specOf(kind: Kind, { age, erasure, onlyDone, undoFor }: PolicyTerms) {
  if (kind === "messages") return { messages: { maxAge: duration(age) }, erasure };
  const table = {
    name: `public.${kind}`,
    clock: { column: "at" },
    maxAge: duration(age),
    subjects: { accounts: ["owner"] },
    ...(onlyDone && { condition: "done" }),
    ...(undoFor !== null && { undoFor: duration(undoFor) }),
  };
  if (kind === "visits") return { table: { ...table, subjects: undefined } };
  return kind === "items"
    ? { table: { ...table, cascade: ["public.lines"], purgeId: "note" }, purge: ["files"], erasure }
    : { table: { ...table, clear: { note: null } }, erasure };
}

const STAYS = { keep: "The model's people outlive their visits" };
const MAP = {
  people: { person: { table: "public.people" } },
  tables: {
    "public.people": { erase: STAYS },
    "public.devices": { belongsTo: [{ column: "person" }], erase: STAYS },
    "public.visits": { belongsTo: [{ column: "device", references: "public.devices.id" }], erase: "delete" },
  },
};

export function ruleWriter({ engine, store }: Rig) {
  const { database } = store;
  let version = 0;
  return {
    /** Without terms, deletes it. A change of `suspended` alone makes no new version. */
    async policy(name: Kind, terms?: PolicyTerms) {
      const seen = await policyHeads(database, { namespace, name });
      const written = terms && specOf(name, terms);
      const [source, digest] = [name === "messages" ? name : ("table" as const), sha256(written ?? "")];
      const next = terms && { namespace, name, source, version: ++version, digest, written };
      const isSame = seen.some((head) => !head.deleted && head.digest === digest);
      const change = !terms ? "delete" : isSame ? undefined : { ...next, spec: policySpec.parse(written) };
      const write = { namespace, name, seen, change, suspended: terms?.suspended ?? false } as const;
      const objection = await writePolicy(engine, store, write);
      if (objection) throw new Error(objection.message);
    },
    async map() {
      const version = { namespace, name: "map", digest: sha256(MAP), written: MAP, spec: dataMapSpec.parse(MAP) };
      const [seen] = await storedMaps(database, namespace);
      const admission = await admitMap(engine, await store.snapshot(namespace), version);
      const objection = await writeMap(engine, store, version, seen, { version, admission });
      if (objection) throw new Error(objection.message);
    },
    async hold(name: string, uid: string, accounts: string[]) {
      const scope = scopeOf(holdSpec.parse({ ...REASON, subjects: { accounts } }));
      const hold = await placeHold(store, { namespace, name, uid, scope, requestedBy: null, ...REASON });
      if (!hold?.effectiveAt) throw new Error(`The hold ${name} is not Active.`);
    },
    releaseHold: async (name: string, uid: string) =>
      releaseHold(engine, store, await holdTable.named(database, namespace, name), uid, REASON),
    async minimum(name: Kept, uid: string, age: number) {
      const covers =
        name === "messages" ? { messages: {} } : { table: { name: `public.${name}`, clock: { column: "at" } } };
      const spec = { ...REASON, minAge: duration(age), ...covers };
      const { stored, objection } = await placeMinimum(engine, store, { namespace, name, uid, spec });
      if (!stored?.isEffective) throw new Error(`The minimum ${name} is not Active. ${objection?.message}`);
    },
    releaseMinimum: async (name: Kept, uid: string) =>
      releaseMinimum(engine, store, await minimumTable.named(database, namespace, name), uid, REASON),
    async erase({ name, account, kinds }: Erasure, effectiveAt?: number) {
      const { pins } = await resolveErasure(engine, [await store.snapshot(namespace)], [account]);
      const reached = kinds.map((kind) => `default/${kind === "visits" ? "map:public.visits" : kind}`);
      return placeErasure(engine, store, {
        namespace,
        name,
        reference: name,
        accounts: [account],
        pins,
        reached,
        effectiveAt,
      });
    },
    async confirm() {
      const { incarnation } = await beginConfirmation(database);
      if (!(await confirmRules(engine, store, incarnation, engine.keyring().id, [])))
        throw new Error("The store was not confirmed.");
    },
  };
}
