import type { Store } from "../../db/store.ts";
import { clockOf } from "../../db/transactions.sql.ts";
import type { Engine } from "../../expiry/engine.ts";
import { blankView, type ViewState } from "../../rules/access.ts";
import { advanceDeparture, type Departure, lockDeparture, unfinishedDepartures } from "./departures.sql.ts";
import { MESSAGES, readHistory } from "./messages.sql.ts";
import { commitChange, stateOf, withoutSaves } from "./state.ts";
import { SyncEvents } from "./sync/log.sql.ts";
import { readViews } from "./views.sql.ts";

const PAGE = 100;

/** Applies a departure to one page of messages: the leaver counts as having opened, saves nothing, and sees nothing. */
export function continueDeparture(engine: Engine, store: Store, { id, namespace }: Departure): Promise<boolean> {
  return store.behindFence(namespace, async (fenced) => {
    const departure = await lockDeparture(fenced.tx, id);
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
    await advanceDeparture(fenced.tx, id, next);
    return next !== undefined;
  });
}

/** Goes on with the departures that their calls left unfinished. True if there is more. */
export async function finishDepartures(engine: Engine, store: Store): Promise<boolean> {
  const departures = await unfinishedDepartures(store.database);
  return (await Array.fromAsync(departures, (departure) => continueDeparture(engine, store, departure))).includes(true);
}
