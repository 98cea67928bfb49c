// Plays steps on the engine and on the model, and throws where they part.
import { reportErasures } from "../../engine/erasures/report.ts";
import type { PurgeTarget } from "../../engine/expiry/purgeTarget.ts";
import { HOUR, SECOND } from "../../engine/rules/duration.ts";
import { deleteMessage } from "../../engine/sources/messages/actions.ts";
import { putConversation } from "../../engine/sources/messages/conversations.ts";
import { readConversationMessages } from "../../engine/sources/messages/read.ts";
import { sendMessage } from "../../engine/sources/messages/send.ts";
import { inUndoCopies, restore } from "../../engine/sources/table/places/undo/restore.ts";
import { sendRequest } from "../../engine/sources/wire.ts";
import { Breach, type Entry, type Erasure, Promises, type Stored } from "./promises.ts";
import type { Rig } from "./rig.ts";
import { namespace, ruleWriter } from "./rules.ts";
import type { Kept, Kind, Step } from "./steps.ts";
import { sweep, work } from "./work.ts";

/** Before each turn of the workers the clock moves past a tombstone's lease, and a table's idle time. */
const NUDGE = 16 * SECOND;
const TURNS_TO_CATCH_UP = 4;
/** Each account has a conversation of its own name with this one. */
const READER = "reader";

const caller = (account: string) => ({ namespace, account, service: false });

class Run {
  readonly model = new Promises();
  readonly #rig: Rig;
  readonly #rules: ReturnType<typeof ruleWriter>;
  readonly #began = Date.now();
  readonly #targets: Map<string, PurgeTarget>;
  /** The resource behind each hold and minimum, released or not, and every erasure. A restore does not touch these. */
  readonly #uids = new Map<string, string>();
  readonly #erasures: (Erasure & { at: number })[] = [];
  readonly #purged = new Set<string>();
  #newlyPurged: string[] = [];
  /** Records whose key or file is owed, and messages that have been hidden or shredded. */
  readonly #owed = new Set<string>();
  readonly #hidden = new Set<string>();
  readonly #shredded = new Set<string>();
  #backup: { stored: Stored; uids: Map<string, string> } | undefined;
  #nudges = 0;
  #count = 0;

  constructor(rig: Rig) {
    this.#rig = rig;
    this.#rules = ruleWriter(rig);
    const purge: PurgeTarget["purge"] = async ({ items }) => void this.#newlyPurged.push(...items.map(({ id }) => id));
    this.#targets = new Map([["files", { purge, close: async () => {} }]]);
  }

  async take(step: Step) {
    const [model, rules] = [this.model, this.#rules];
    switch (step.do) {
      case "policy":
        if (step.kind === "visits" && !model.isMapped) return;
        model.setPolicy(step.kind, step.terms);
        return rules.policy(step.kind, step.terms);
      case "map":
        model.isMapped = true;
        return rules.map();
      case "deletePolicy":
        if (model.policies.has(step.kind)) model.deletePolicy(step.kind);
        return rules.policy(step.kind);
      case "hold":
        if (!model.holds.has(step.name)) this.#uids.set(step.name, `uid-${this.#count++}`);
        model.holds.set(step.name, [...(model.holds.get(step.name) ?? []), step.account]);
        // Only the new account is named: the store must keep the union.
        return rules.hold(step.name, this.#uids.get(step.name), [step.account]);
      case "releaseHold":
        return model.holds.delete(step.name) && rules.releaseHold(step.name, this.#uids.get(step.name));
      case "minimum":
        if (!model.minimums.has(step.of)) this.#uids.set(step.of, `uid-${this.#count++}`);
        model.minimums.set(step.of, Math.max(step.age, model.minimums.get(step.of) ?? 0));
        return rules.minimum(step.of, this.#uids.get(step.of), step.age);
      case "releaseMinimum":
        return model.minimums.delete(step.of) && rules.releaseMinimum(step.of, this.#uids.get(step.of));
      case "erase":
        return this.#erase(step.account);
      case "write":
        for (const row of step.rows)
          await (step.kind === "messages" ? this.#send(row.account) : this.#insert(step.kind, row));
        return;
      case "update":
        return this.#update(step.account, step.change);
      case "deleteMessages":
        return this.#deleteMessages(step.account);
      case "undo":
        return this.#undo(step.kind);
      case "wait":
        model.now += step.hours;
        this.#nudges = 0;
        await this.#rig.setClockAhead(model.now * HOUR);
        return this.#read();
      case "work":
      case "sweep":
        return this.#catchUp(step.do === "work" ? work : sweep);
      case "interruptedWork":
        await this.#nudge();
        if (await this.#rig.interrupt(step.afterStatements, () => work(this.#rig, this.#targets)))
          model.note("interruptions");
        return this.#judgeWork();
      case "backUp":
        this.#backup = structuredClone({ stored: model.stored, uids: this.#uids });
        return this.#rig.backUp();
      case "restoreStore":
        return this.#backup && this.#restoreStore();
    }
  }

  #sql<Row>(text: string, values?: unknown[]) {
    return this.#rig.store.database.query<Row>(text, values);
  }

  #instant(hour: number) {
    return new Date(this.#began + hour * HOUR);
  }

  #nudge(share = 1) {
    this.#nudges += share;
    return this.#rig.setClockAhead(this.model.now * HOUR + this.#nudges * NUDGE);
  }

  async #erase(account: string) {
    const erasure = { name: `erasure-${this.#count++}`, account, kinds: this.model.optedIn() };
    if (erasure.kinds.length === 0) return;
    this.model.erase(erasure);
    await this.#rules.erase(erasure);
    this.#erasures.push({ ...erasure, at: this.#rig.engine.clock() });
    await this.#read();
  }

  async #send(account: string) {
    const { policies, stored, now } = this.model;
    const policy = policies.get("messages");
    if (!policy || policy.isDeleted) return;
    if (!stored.entries.some((entry) => entry.kind === "messages" && entry.account === account)) {
      const conversation = { members: [account, READER], policies: ["messages"] };
      await putConversation(this.#rig.engine, { ...caller("backend"), service: true }, account, conversation);
    }
    // An erasure takes what was sent in its own millisecond.
    await this.#nudge(1 / 16);
    const request = sendRequest.parse({ conversationId: account, ciphertext: "aGVsbG8=", policy: "messages" });
    const { messageId: id } = await sendMessage(this.#rig.engine, caller(account), request, undefined);
    stored.entries.push({
      id,
      kind: "messages",
      account,
      clock: now,
      done: true,
      place: "live",
      age: policy.age,
      listedBy: [],
    });
  }

  async #insert(kind: Kind, { account, age, done }: { account: string; age: number; done: boolean }) {
    const [id, clock] = [`${kind}-${this.#count++}`, this.model.now - age];
    const insert = `INSERT INTO ${kind} VALUES ($1, $2, $3, $4, $1)`;
    const text = kind === "items" ? `WITH item AS (${insert}) INSERT INTO lines VALUES ($1, $3)` : insert;
    await this.#sql(text, [id, kind === "visits" ? `${account} phone` : account, this.#instant(clock), done]);
    this.model.stored.entries.push({ id, kind, account, clock, done, place: "live", listedBy: [] });
  }

  async #update(account: string, change: "renew" | "toggle") {
    for (const entry of this.model.entries("live")) {
      if (entry.kind === "messages" || entry.account !== account) continue;
      Object.assign(entry, change === "renew" ? { clock: this.model.now } : { done: !entry.done });
      await this.#sql(
        `WITH line AS (UPDATE lines SET at = $2 WHERE id = $1) UPDATE ${entry.kind} SET at = $2, done = $3 WHERE id = $1`,
        [entry.id, this.#instant(entry.clock), entry.done],
      );
    }
  }

  async #deleteMessages(account: string) {
    for (const message of this.model.entries("live", "messages")) {
      if (message.account !== account || this.model.isHidden(message) || this.#hidden.has(message.id)) continue;
      await deleteMessage(this.#rig.engine, caller(account), message.id);
      message.age = -1;
    }
    await this.#read();
  }

  async #undo(kind: Kind) {
    const [{ engine, store }, model] = [this.#rig, this.model];
    const snapshot = await store.snapshot(namespace);
    const policy = [...snapshot.rules.policies.values()].find(({ name }) => name === kind);
    if (!policy) return;
    const report = { records: 0, rowsByTable: {}, notRestored: [], referencesLeft: 0 };
    const request = { since: 0, record: undefined, dryRun: false, allowWritesTo: [], by: "a model" };
    await restore(engine, snapshot, policy, request, report, inUndoCopies(policy, request));
    const { live, copies } = await this.#look();
    const wanted = model.restorable(kind);
    for (const copy of model.entries("copy", kind)) {
      if (live.has(copy.id) === copies.has(copy.id)) throw new Breach("a copy was lost or doubled by a restore", copy);
      if (live.has(copy.id) !== wanted.includes(copy))
        throw new Breach(live.has(copy.id) ? "restored without leave" : "not restored", { copy, report });
      if (!live.has(copy.id)) continue;
      copy.place = "live";
      model.note("rows restored");
    }
  }

  /** The store goes back, workers meet it before the operator does, and then it is given every rule again. */
  async #restoreStore() {
    const [model, rules] = [this.model, this.#rules];
    await this.#rig.restore();
    model.stored = structuredClone(this.#backup.stored);
    model.isConfirmed = false;
    this.#owed.clear();
    const { copies } = await this.#look();
    // Its key was shredded after the backup.
    for (const copy of model.entries("copy")) if (!copies.has(copy.id)) copy.place = "gone";
    await this.#nudge();
    await work(this.#rig, this.#targets);
    await this.#judgeWork();

    for (const [name, uid] of this.#uids) {
      const [accounts, age, earlier] = [
        model.holds.get(name),
        model.minimums.get(name as Kept),
        this.#backup.uids.get(name),
      ];
      if (earlier && (earlier !== uid || (!accounts && age === undefined))) {
        await rules.releaseHold(name, earlier);
        await rules.releaseMinimum(name as Kept, earlier);
      }
      if (accounts) await rules.hold(name, uid, accounts);
      if (age !== undefined) await rules.minimum(name as Kept, uid, age);
    }
    if (model.isMapped) await rules.map();
    for (const [kind, terms] of [...model.policies]) {
      await this.take({ do: "policy", kind, terms });
      if (terms.isDeleted) await this.take({ do: "deletePolicy", kind });
    }
    await rules.confirm();
    model.isConfirmed = true;
    for (const erasure of this.#erasures) {
      if (!model.stored.erasures.some(({ name }) => name === erasure.name)) model.erase(erasure);
      await rules.erase(erasure, erasure.at);
    }
    model.note("store restores");
    await this.#read();
  }

  async #catchUp(turn: typeof work) {
    let late: unknown[] = [];
    for (let turns = 0; turns < TURNS_TO_CATCH_UP; turns++) {
      await this.#nudge();
      await turn(this.#rig, this.#targets);
      await this.#judgeWork();
      await this.#surveyErasures();
      late = [...this.model.overdue(), ...this.#owed];
      if (late.length === 0) return this.#read();
    }
    throw new Breach("late", late);
  }

  async #surveyErasures() {
    const { engine, store } = this.#rig;
    const open = this.model.stored.erasures.filter(({ isOpen }) => isOpen).map(({ name }) => name);
    if (open.length === 0) return;
    for (const { name, state } of await reportErasures(engine, [store], namespace, open, true))
      if (state === "complete" || state === "noMatch") this.model.complete(name);
  }

  async #judgeWork() {
    const { model } = this;
    const before = model.stored.entries.filter(({ place }) => place !== "gone");
    const seen = await this.#look();
    model.afterWork(seen);
    for (const { id, kind, place } of before)
      if (place === "gone" && (kind === "messages" || kind === "items")) this.#owed.add(id);
    for (const id of this.#newlyPurged.splice(0)) {
      if (seen.live.has(id) || seen.copies.has(id)) throw new Breach("a file in use was purged", id);
      this.#purged.add(id);
    }
    const keys = new Set(
      (await this.#rig.engine.keys.query<Entry>("SELECT id FROM lapse_keys.keys")).map(({ id }) => id),
    );
    for (const { id, kind, place } of model.stored.entries) {
      if (kind === "messages" ? keys.has(id) : !this.#purged.has(id)) continue;
      this.#owed.delete(id);
      if (kind !== "messages") continue;
      if (place === "live" && !this.#shredded.has(id)) throw new Breach("a key in use was shredded", id);
      this.#shredded.add(id);
    }
  }

  /** A row counts as live only if it is whole: with its value, and with its dependent. */
  async #look() {
    const { engine, store } = this.#rig;
    const rows = await this.#sql<{ id: string; isWhole: boolean }>(
      `SELECT id::text, true AS "isWhole" FROM lapse.messages
       UNION ALL SELECT id, items.at = lines.at AND note = id FROM items FULL JOIN lines USING (id)
       UNION ALL SELECT id, note = id FROM visits
       UNION ALL SELECT id, note = id FROM contacts WHERE note IS NOT NULL`,
    );
    const broken = rows.find(({ isWhole }) => !isWhole);
    if (broken) throw new Breach("a row is not whole", broken);
    const copies = new Set<string>();
    const undo = engine.sources.table.places.find(({ name }) => name === "undo");
    const nobody = { accounts: [], conversations: [], records: [] };
    for await (const { records } of undo.list(engine, await store.snapshot(namespace), nobody, true))
      for (const { id } of records) copies.add(id);
    return { live: new Set(rows.map(({ id }) => id)), copies };
  }

  async #read() {
    const messages = this.model.stored.entries.filter(({ kind }) => kind === "messages");
    const pages = [...new Set(messages.map(({ account }) => account))].map((conversation) =>
      readConversationMessages(this.#rig.engine, caller(READER), conversation, undefined, 100),
    );
    const shown = new Set(
      (await Promise.all(pages)).flatMap((page) => page.messages.map(({ messageId }) => messageId)),
    );
    for (const message of messages) {
      const { id, place } = message;
      const isHidden = place === "gone" || this.#shredded.has(id) || this.model.isHidden(message);
      if (isHidden && shown.has(id)) throw new Breach("readable past the deadline", message);
      if (!isHidden && !shown.has(id) && !this.#hidden.has(id)) throw new Breach("hidden early", message);
      if (isHidden) this.#hidden.add(id);
    }
  }
}

/** How often each promise was put to the test, or the first failure and the number of steps that led to it. */
export async function play(rig: Rig, steps: readonly Step[]) {
  await rig.reset();
  const run = new Run(rig);
  await ruleWriter(rig).confirm();
  for (const [index, step] of steps.entries()) {
    try {
      await run.take(step);
    } catch (error) {
      return { met: run.model.met, failure: { error: error as Error, steps: steps.slice(0, index + 1) } };
    }
  }
  return { met: run.model.met };
}
