import { one, type Sql } from "../../db/database.ts";
import type { Store } from "../../db/store.ts";
import { clockOf } from "../../db/transactions.sql.ts";
import type { Engine } from "../../expiry/engine.ts";
import { blankView, type ViewState } from "../../rules/access.ts";
import { MESSAGES, readHistory } from "./messages.sql.ts";
import { commitChange, stateOf, withoutSaves } from "./state.ts";
import { SyncEvents } from "./sync/log.sql.ts";
import { readViews } from "./views.sql.ts";

export interface Departure {
  id: number;
  namespace: string;
  conversationId: string;
  accounts: string[];
  leftAt: number;
  /** Messages from this id on have been told. */
  doneThrough: string | null;
}

const COLUMNS = `id::float8, namespace, conversation_id AS "conversationId", accounts, lapse.ms(left_at) AS "leftAt", done_through AS "doneThrough"`;

export function recordDeparture(
  tx: Sql,
  namespace: string,
  conversationId: string,
  accounts: readonly string[],
): Promise<Departure> {
  return one(
    tx,
    `INSERT INTO lapse.departures (namespace, conversation_id, accounts, left_at) VALUES ($1, $2, $3, lapse.at(lapse.clock())) RETURNING ${COLUMNS}`,
    [namespace, conversationId, accounts],
  );
}

/** Departures that the call which made them has had time to finish. */
function unfinishedDepartures(sql: Sql): Promise<Departure[]> {
  return sql.query(
    `SELECT ${COLUMNS} FROM lapse.departures WHERE left_at < now() - interval '2 seconds' ORDER BY id LIMIT 100`,
  );
}

export const HAS_DEPARTURES = "EXISTS (SELECT FROM lapse.departures)";

const PAGE = 100;

/** Applies a departure to one page of messages: the leaver counts as having opened, saves nothing, and sees nothing. */
export function continueDeparture(engine: Engine, store: Store, { id, namespace }: Departure): Promise<boolean> {
  return store.behindFence(namespace, async (fenced) => {
    const text = `SELECT ${COLUMNS} FROM lapse.departures WHERE id = $1 FOR UPDATE`;
    const [departure] = await fenced.tx.query<Departure>(text, [id]);
    if (!departure) return false;
    const { conversationId, accounts, leftAt, doneThrough } = departure;
    const request = { namespace, conversationId, accounts, before: doneThrough, limit: PAGE };
    const page = await readHistory(fenced.tx, request);
    // Locked apart from the read, which goes newest first: a review locks oldest first, and the two would deadlock.
    const ids = page.records.map((message) => message.id);
    const messages = await MESSAGES.lockByIds(fenced.tx, namespace, ids);
    const views = await readViews(fenced.tx, messages);
    const locked = { ...fenced, now: await clockOf(fenced.tx) };
    const events = new SyncEvents();
    for (const message of messages) {
      const state = stateOf(locked, message, views.get(message.id));
      if (!state || state.verdict.hideAt <= locked.now || message.acceptedAt > leftAt) continue;
      const leavers = accounts.filter((account) => message.accounts.includes(account));
      const left = leavers.map((account): ViewState => {
        const view = state.views.get(account) ?? blankView(account);
        return { ...view, hiddenAt: view.hiddenAt ?? leftAt };
      });
      const fields = withoutSaves(message, leavers, locked.now);
      await commitChange(engine, locked, state, { fields, views: left, notify: [] });
      events.add(leavers, ["delete", message.id, leftAt, "left"]);
    }
    await events.write(fenced.tx, namespace);
    const next = page.last?.id;
    if (next) await fenced.tx.query("UPDATE lapse.departures SET done_through = $2 WHERE id = $1", [id, next]);
    else await fenced.tx.query("DELETE FROM lapse.departures WHERE id = $1", [id]);
    return next !== undefined;
  });
}

/** Goes on with the departures that their calls left unfinished. True if there is more. */
export async function finishDepartures(engine: Engine, store: Store): Promise<boolean> {
  const departures = await unfinishedDepartures(store.database);
  return (await Array.fromAsync(departures, (departure) => continueDeparture(engine, store, departure))).includes(true);
}
