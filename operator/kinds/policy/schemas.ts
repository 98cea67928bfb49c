import type { Store } from "../../../engine/db/store.ts";
import { assessNewcomers, coverSchemas, type Newcomers, schemaChanges } from "../../../engine/policies/schemas.ts";
import { count } from "../../../engine/rules/count.ts";
import { Refusal } from "../../../engine/rules/refusal.ts";
import { APPROVE_ANNOTATION, isApproved, keyOf } from "../../../engine/rules/resource.ts";
import { currentVersion, partsOf } from "../../../engine/rules/rules.ts";
import { schemasInWords } from "../../../engine/rules/sqlName.ts";
import { COUNTING } from "../../../engine/rules/status.ts";
import type { Loop } from "../../../engine/runtime/loop.ts";
import type { Context } from "../../runtime/context.ts";
import { renewPins } from "../hold/pins.ts";
import type { Decision, PolicyState } from "./admission.ts";
import { policyApi } from "./api.ts";
import type { ImpactCounts } from "./impactCounts.ts";

/** Brings the schemas that a template in force covers up to date, through the guard. It says why any is left out. */
export async function followSchemas(
  context: Context,
  counts: ImpactCounts<Newcomers>,
  policy: PolicyState,
  store: Store,
): Promise<Decision> {
  const { engine } = context;
  const { namespace, name, resource } = policy;
  const snapshot = await store.snapshot(namespace);
  const template = snapshot.rules.templates.values().find((each) => each.name === name && !each.deleted);
  if (!template) return {};
  const already = [...partsOf(snapshot.rules, template.id).values()].filter(({ deleted }) => !deleted).length;
  const { added, removed } = await schemaChanges(engine, snapshot, template);
  if (added.size + removed.length === 0) return { status: { schemas: already } };
  const basis = `${template.id} ${currentVersion(template)?.version}`;
  const counted = await counts.take(keyOf(policy), basis, () => assessNewcomers(engine, snapshot, template, added));
  if (!counted)
    return {
      withheld: { reason: COUNTING, message: "Lapse is counting what it would destroy in new schemas." },
      status: { schemas: already },
    };

  const { passing, unfit, waiting } = await counted.result;
  const isLetBy = waiting && isApproved(resource.metadata.annotations, waiting.digest);
  const covered = [...passing, ...(isLetBy ? waiting.schemas : [])].filter((schema) => added.has(schema));
  // They start destroying at once, so any hold that was applied meanwhile must reach the store first.
  if (covered.length > 0 && !(await context.giveKeepingRules(store, namespace)))
    throw new Refusal("unavailable", "It has not taken the namespace's other rules yet.");
  if (covered.length + removed.length > 0) await coverSchemas(engine, store, template, { added: covered, removed });
  if (covered.length > 0) await renewPins(context, namespace);

  const [misfit] = unfit.values();
  const leftOut = misfit && `It does not fit ${schemasInWords([...unfit.keys()])}. ${misfit.message}`;
  const [countMilliseconds, status] = [
    counted.milliseconds,
    { schemas: already + covered.length - removed.length, schemasLeftOut: added.size - covered.length },
  ];
  if (!waiting || isLetBy)
    return { countMilliseconds, status, withheld: leftOut ? { reason: "SchemaUnfit", message: leftOut } : undefined };
  const { schemas, impact, broken, digest } = waiting;
  const effect = `In ${schemasInWords(schemas)}, ${count(impact.withinHour)} records would be due within an hour, which${schemas.length > 1 ? " in the first alone" : ""} is ${broken}.`;
  const message = [effect, `To approve, set the annotation ${APPROVE_ANNOTATION}: ${digest}.`, leftOut ?? []]
    .flat()
    .join(" ");
  return {
    countMilliseconds,
    withheld: { reason: "AwaitingApproval", message },
    status: { ...status, digest, wouldDestroy: impact.withinHour },
  };
}

/** Has a template reconciled when one of its schemas, or the table in it, comes or goes. */
export function schemasLoop(context: Context): Loop {
  const seen = new Map<string, string>();
  async function runOnce(): Promise<void> {
    const { engine, health } = context;
    const { board, queue } = context.of(policyApi);
    const written = board.all().filter(({ status }) => status?.schemas !== undefined);
    for (const namespace of new Set(written.map(({ metadata }) => metadata.namespace))) {
      for (const store of health.storesOf(namespace).filter((each) => !health.isDown(each))) {
        const snapshot = await store.snapshot(namespace);
        for (const template of snapshot.rules.templates.values().filter(({ deleted }) => !deleted)) {
          const { added, removed } = await schemaChanges(engine, snapshot, template);
          const changes = [...added, ...removed].join();
          if (changes !== (seen.get(keyOf(template)) ?? "")) queue.add(keyOf(template));
          seen.set(keyOf(template), changes);
        }
      }
    }
  }
  return { name: "schemas", every: context.periods.survey, duty: 0.05, runOnce };
}
