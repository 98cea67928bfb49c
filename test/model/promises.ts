// The manual's promises, as a model. It imports nothing from Lapse, and its time is in whole hours.
import type { Kept, Kind, PolicyTerms } from "./steps.ts";

export interface Entry {
  id: string;
  kind: Kind;
  account: string;
  clock: number;
  done: boolean;
  place: "live" | "copy" | "gone";
  /** For a message: the shortest age that it was ever promised, or -1 once its sender has deleted it. */
  age?: number;
  /** For a copy: the last hour in which it can be put back. */
  copyUntil?: number;
  /** The open erasures that found it. */
  listedBy: string[];
  /** An erasure may have passed over it while it failed its policy's condition. */
  wasPassedOver?: boolean;
}

export interface Erasure {
  name: string;
  account: string;
  /** The policies that had opted in when it was filed. */
  kinds: Kind[];
}

/** What a backup of the store has, and a restore brings back. */
export interface Stored {
  entries: Entry[];
  erasures: (Erasure & { isOpen: boolean })[];
}

/** What a look at the databases found. */
export interface Seen {
  live: Set<string>;
  copies: Set<string>;
}

export class Breach extends Error {
  readonly promise: string;

  constructor(promise: string, about: unknown) {
    super(`${promise}: ${JSON.stringify(about)}`);
    this.promise = promise;
  }
}

export class Promises {
  now = 0;
  isConfirmed = true;
  /** The map erases visits by itself, whatever their policy says, and even while that is suspended. */
  isMapped = false;
  stored: Stored = { entries: [], erasures: [] };
  readonly policies = new Map<Kind, PolicyTerms & { isDeleted: boolean }>();
  readonly holds = new Map<string, string[]>();
  readonly minimums = new Map<Kept, number>();
  /** How often each promise was put to the test, to show that a run is not idle. */
  readonly met: Record<string, number> = {};

  note(event: string) {
    this.met[event] = (this.met[event] ?? 0) + 1;
  }

  entries(place: Entry["place"], kind?: Kind) {
    return this.stored.entries.filter((entry) => entry.place === place && (kind ?? entry.kind) === entry.kind);
  }

  /** A shorter age reaches back to messages already sent. A longer one does not. */
  setPolicy(kind: Kind, terms: PolicyTerms) {
    this.policies.set(kind, { ...terms, isDeleted: false });
    if (kind === "messages") for (const entry of this.entries("live", kind)) entry.age = Math.min(entry.age, terms.age);
  }

  deletePolicy(kind: Kind) {
    Object.assign(this.policies.get(kind), { isDeleted: true, suspended: false });
  }

  /** A deleted policy's messages are still Lapse's to destroy. Its table is not. */
  optedIn() {
    const byPolicy = [...this.policies]
      .filter(([kind, { erasure, isDeleted }]) => kind !== "visits" && erasure && (kind === "messages" || !isDeleted))
      .map(([kind]) => kind);
    return this.isMapped ? [...byPolicy, "visits" as const] : byPolicy;
  }

  erase({ name, account, kinds }: Erasure) {
    const reached = kinds.filter((kind) => this.optedIn().includes(kind));
    this.stored.erasures.push({ name, account, kinds: reached, isOpen: true });
    for (const entry of this.entries("live"))
      if (entry.account === account && reached.includes(entry.kind)) entry.listedBy.push(name);
  }

  /** An erasure may call itself complete only once nothing that it reaches is left. */
  complete(name: string) {
    const erasure = this.stored.erasures.find((each) => each.name === name);
    for (const entry of this.stored.entries) {
      const isOwn = entry.place === "copy" ? this.#names(erasure, entry) : entry.listedBy.includes(name);
      if (isOwn && entry.place !== "gone" && this.#isErased(entry) && !entry.wasPassedOver)
        throw new Breach("complete with something left", entry);
      entry.listedBy = entry.listedBy.filter((each) => each !== name);
    }
    erasure.isOpen = false;
    this.note("erasures completed");
  }

  isHidden(message: Entry) {
    return this.now - message.clock > message.age || this.#isErased(message);
  }

  /** Why it has to stay, if it does. The first rule that applies wins. */
  keeper(entry: Entry) {
    const { kind, account, clock, place } = entry;
    if ([...this.holds.values()].flat().includes(account)) return "hold";
    const minimums = place === "live" ? [kind, ...(kind === "items" ? (["lines"] as const) : [])] : [];
    if (minimums.some((of) => this.now - clock <= (this.minimums.get(of) ?? -1))) return "minimum";
    if (!this.isConfirmed) return "unconfirmed store";
    const isMapsToErase = kind === "visits" && place === "live" && this.#isErased(entry);
    if (this.policies.get(kind)?.suspended && !isMapsToErase) return "suspension";
    return this.#isErased(entry) || this.#isOld(entry) ? undefined : "policy";
  }

  /** Takes in what workers did, none of which may be early. */
  afterWork({ live, copies }: Seen) {
    for (const entry of this.stored.entries) {
      const place = live.has(entry.id) ? "live" : copies.has(entry.id) ? "copy" : "gone";
      const keeper = entry.place !== "gone" && this.keeper(entry);
      if (entry.place === "live" && entry.kind !== "visits" && !this.#matches(entry)) entry.wasPassedOver = true;
      if (place === entry.place) {
        if (keeper && this.#isErased(entry)) this.note(`kept from an erasure: ${keeper}`);
        else if (keeper && this.#isOld(entry)) this.note(`kept past its age: ${keeper}`);
        continue;
      }
      if (entry.place === "gone" || place === "live") throw new Breach("came back", entry);
      if (keeper) throw new Breach(`destroyed despite: ${keeper}`, entry);
      this.note(entry.place === "copy" ? "copies ended" : `${entry.kind} ${this.#isOld(entry) ? "expired" : "erased"}`);
      if (entry.place === "live") this.#checkCopy(entry, place === "copy");
      entry.place = place;
    }
  }

  /** What workers that are left in peace must still destroy. */
  overdue() {
    return this.stored.entries.filter(
      (entry) => entry.place !== "gone" && !this.keeper(entry) && (this.#isOld(entry) || !entry.wasPassedOver),
    );
  }

  /** The copies that `lapse restore` must put back: all but the erased, and those that would only go again. */
  restorable(kind: Kind) {
    return this.entries("copy", kind).filter((copy) => {
      const row: Entry = { ...copy, place: "live", listedBy: [] };
      return !this.#isErased(copy) && this.keeper(row) !== undefined;
    });
  }

  #checkCopy(entry: Entry, isCopied: boolean) {
    const undoFor = entry.kind === "messages" ? null : (this.policies.get(entry.kind)?.undoFor ?? null);
    const isNamed = this.stored.erasures.some((erasure) => this.#names(erasure, entry));
    if (isCopied && (undoFor === null || this.#isErased(entry))) throw new Breach("copied without leave", entry);
    if (!isCopied && undoFor !== null && !isNamed) throw new Breach("no undo copy", entry);
    Object.assign(entry, { copyUntil: this.now + undoFor, listedBy: [], wasPassedOver: false });
  }

  /** A deleted policy's copies are reached by every request. */
  #names({ isOpen, account, kinds }: Stored["erasures"][number], entry: Entry) {
    const isOutlived = entry.place === "copy" && entry.kind !== "visits" && this.policies.get(entry.kind)?.isDeleted;
    return isOpen && account === entry.account && (kinds.includes(entry.kind) || isOutlived);
  }

  #matches({ kind, done }: Entry) {
    const policy = this.policies.get(kind);
    return kind === "messages" || (policy !== undefined && !policy.isDeleted && (done || !policy.onlyDone));
  }

  #isOld(entry: Entry) {
    if (entry.place === "copy") return this.now > entry.copyUntil;
    return this.#matches(entry) && this.now - entry.clock > (entry.age ?? this.policies.get(entry.kind).age);
  }

  #isErased(entry: Entry) {
    if (entry.kind !== "visits" && !this.policies.get(entry.kind)?.erasure) return false;
    if (entry.place === "copy") return this.stored.erasures.some((erasure) => this.#names(erasure, entry));
    return entry.listedBy.length > 0 && (entry.kind === "visits" || this.#matches(entry));
  }
}
