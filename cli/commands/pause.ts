import type { Command } from "commander";
import { namespacesIn, storeState } from "../../engine/db/state.sql.ts";
import { EVERY_NAMESPACE, type Store } from "../../engine/db/store.ts";
import { setBreaker } from "../../engine/expiry/breaker.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { setPause } from "../../engine/policies/stops.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import { actorOption } from "../actor.ts";
import { findPolicy } from "../findPolicy.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";
import { noteOutside, notePauseFor, notesHere } from "../run/pauseNote.ts";

interface PauseOptions extends InstallationOptions, OutputOptions {
  namespace?: string;
  reason?: string;
  policy?: string;
  by: string;
}

interface Outcome {
  store: string;
  changed?: boolean;
  paused?: string[];
  known?: boolean;
  error?: string;
  /** Whether it has been noted outside the store, where a restore cannot undo it. */
  noted?: boolean;
  noteError?: string;
}

export function addPause(program: Command): void {
  const commands = [
    {
      name: "pause",
      paused: true,
      description: "Stop all destroying, at once and until `lapse resume`. Messages are still hidden on time",
    },
    { name: "resume", paused: false, description: "Lift a pause. What fell due meanwhile is then destroyed" },
  ];
  for (const { name, paused, description } of commands) {
    const command = withOutputOption(withInstallationOptions(program.command(name)));
    if (!paused) command.option("--policy <name>", "instead, restart a policy that stopped at guard.maxPerHour");
    command
      .description(description)
      .addOption(namespaceOption("one namespace. Default: the whole installation"))
      .option("--reason <text>", "why, for the audit log")
      .addOption(actorOption())
      .action((options: PauseOptions) =>
        withEngine(options, (engine) =>
          options.policy ? resetBreaker(engine, options.policy, options) : apply(engine, paused, options),
        ),
      );
  }
}

async function resetBreaker(engine: Engine, name: string, options: PauseOptions): Promise<void> {
  // A template's parts share one breaker.
  const found = Map.groupBy(
    await findPolicy(engine, name, options.namespace),
    ({ snapshot, policy }) => `${snapshot.store.name} ${policy.templateId ?? policy.id}`,
  );
  const results = await Array.fromAsync(
    found.values().flatMap((parts) => parts.slice(0, 1)),
    async ({ snapshot: { store }, policy }) => {
      const resumed = { by: options.by, reason: options.reason };
      const changed = await setBreaker(engine, store, { namespace: policy.namespace, policyId: policy.id }, resumed);
      return { store: store.name, namespace: policy.namespace, policy: name, changed };
    },
  );
  print(options, results, () =>
    results.map(
      ({ store, namespace, changed }) =>
        `Store ${store}: policy ${namespace}/${name} ${changed ? "is resumed, and may destroy guard.maxPerHour more" : "had not stopped at its breaker"}.`,
    ),
  );
}

async function apply(engine: Engine, paused: boolean, options: PauseOptions): Promise<void> {
  const { namespace = EVERY_NAMESPACE, by, reason } = options;
  const inStore = async (store: Store): Promise<Outcome> => {
    try {
      const known = namespace === EVERY_NAMESPACE || (await namespacesIn(store.database)).includes(namespace);
      const changed = await setPause(engine, store, namespace, paused, { by, reason });
      return { store: store.name, changed, known, paused: (await storeState(store.database)).paused };
    } catch (error) {
      return { store: store.name, error: causeOf(error) };
    }
  };
  const results = await note(engine, namespace, paused, await Promise.all([...engine.stores.values()].map(inStore)));
  const scope = (name: string): string => (name === EVERY_NAMESPACE ? "the whole store" : `namespace ${name}`);
  print(options, results, () => [
    ...results.map(({ store, changed, paused: still = [], error }) => {
      if (error) return `Store ${store}: NOT ${paused ? "paused" : "resumed"}. ${error}`;
      const done = paused
        ? changed
          ? "is paused"
          : "was paused already"
        : changed
          ? "is resumed"
          : "had no pause of its own";
      return `Store ${store}: ${scope(namespace)} ${done}.${!paused && still.length > 0 ? ` Still paused: ${still.map(scope).join(", ")}.` : ""}`;
    }),
    ...results.flatMap(({ store, error, noted, noteError }) => {
      if (error && noted)
        return `Store ${store}: the pause is noted here, and \`lapse run\` applies it when the store is back.`;
      return noteError
        ? `Store ${store}: this is NOT noted outside the store, so a restore would undo it. ${noteError}`
        : [];
    }),
    ...(results.every(({ known }) => known === false)
      ? [`No store has a policy in namespace ${namespace}. Check its spelling.`]
      : []),
  ]);
  if (results.some(({ error, noteError }) => error || (paused && noteError))) process.exitCode = 1;
}

async function note(engine: Engine, namespace: string, paused: boolean, outcomes: Outcome[]): Promise<Outcome[]> {
  const storeOf = ({ store }: Outcome): Store => engine.stores.get(store) as Store;
  const finding = notesHere(engine, outcomes.filter(({ error }) => !error).map(storeOf));
  const noteOne = async (outcome: Outcome): Promise<boolean | undefined> => {
    const notes = await finding;
    if (outcome.error)
      return paused && notes
        ? notePauseFor(notes, storeOf(outcome), namespace, engine.clock()).then(() => true)
        : false;
    if (!paused && !outcome.changed && !notes) return undefined;
    await noteOutside(notes, storeOf(outcome), namespace);
    return true;
  };
  return Promise.all(
    outcomes.map((outcome) =>
      noteOne(outcome).then(
        (noted) => ({ ...outcome, noted }),
        (error) => ({ ...outcome, noted: false, noteError: causeOf(error) }),
      ),
    ),
  );
}
