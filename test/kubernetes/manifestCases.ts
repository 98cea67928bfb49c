interface Cases {
  valid: object[];
  /** With a part of the API server's message. */
  invalid: [message: string, spec: object][];
}

type Edit = [what: string, before: object, after: object];

const messages = (fields: object) => ({ messages: { maxAge: "1d", ...fields } });
const table = (fields: object) => ({
  table: { name: "public.invoice", clock: { column: "issued_at" }, maxAge: "90d", subjects: {}, ...fields },
});
const where = (operator: string, values?: unknown[]) => table({ where: [{ column: "status", operator, values }] });

/** A spec for each duration field, with that field set. */
const everyDuration = (value: string) => [
  ...["maxAge", "groupMaxAge", "storyMaxAge", "afterAllViewed", "fetchGrace"].map((name) =>
    messages({ [name]: value }),
  ),
  messages({ timer: { min: value } }),
  messages({ timer: { max: value } }),
  { external: { maxAge: value }, purge: ["search"] },
  table({ maxAge: value }),
];

export const POLICIES: Cases = {
  valid: [
    ...["1s", "1h30m", "2W", "10y", "3653d", "1d1d"].map((maxAge) => messages({ maxAge })),
    messages({ afterAllViewed: "0s", replays: 0, timer: { min: "24h" } }),
    messages({ timer: { min: "366d", max: "1y" } }),
    { external: { maxAge: "1000y" }, purge: ["search"], guard: { maxPercent: 0.5 } },
    table({ maxAge: "0s", clock: { column: "expires", unit: "ms" } }),
    where("In", ["closed", 3, true]),
    where("IsNull"),
    table({ subjects: undefined }),
  ],
  invalid: [
    ...[30, "30", "6mo", "1M", "1.5h", "-1d", "1 d", ""].map((maxAge): [string, object] => [
      "write whole numbers",
      messages({ maxAge }),
    ]),
    ...everyDuration("1mo").map((spec): [string, object] => ["write whole numbers", spec]),
    ...everyDuration("2000y").map((spec): [string, object] => ["must be from", spec]),
    ["must be from 1s to 10y", messages({ maxAge: "0s" })],
    ["must be from 1s to 10y", messages({ groupMaxAge: "0d0h" })],
    ["must be from 1s to 10y", messages({ storyMaxAge: "10y1s" })],
    ["must be from 0s to 1000y", table({ maxAge: "1001y" })],
    ["timer.min must not be above", messages({ timer: { min: "61s", max: "1m" } })],
    ["timer.min must not be above", messages({ timer: { min: "25h" } })],
    ["timer.min must not be above", messages({ timer: { max: "0s" } })],
    ["maxAge: Required", { messages: {} }],
    ["replays", messages({ replays: -1 })],
    ['unknown field "spec.dryrun"', { ...messages({}), dryrun: true }],
    ["maxPercent", { ...messages({}), guard: { maxPercent: 101 } }],
    ["exactly one of", {}],
    ["exactly one of", { ...messages({}), ...table({}) }],
    ["needs a purge target", { external: { maxAge: "1d" } }],
    ["needs table.purgeId", { ...table({}), purge: ["search"] }],
    ["clock.column: Required", table({ clock: {} })],
    ["clock.unit", table({ clock: { column: "at", unit: "ns" } })],
    ["where[0]", where("In")],
    ["where[0]", where("NotIn", [])],
    ["where[0]", where("IsNull", ["closed"])],
    ["where[0]", where("Like", ["%"])],
    ["where[0]", where("In", [2 ** 60])],
  ],
};

const hold = (subjects: object, fields: object = {}) => ({ reason: "Order 1", subjects, ...fields });
const accounts = (...names: unknown[]) => hold({ accounts: names });
const many = (count: number) => Array.from({ length: count }, (_, index) => `account-${index}`);
const within = (window: object) => hold({ all: true }, { window });
const [JANUARY, MARCH] = ["2026-01-01T00:00:00Z", "2026-03-01T00:00:00+02:00"];
const release = { release: { reason: "Closed" } };

export const HOLDS: Cases = {
  valid: [
    accounts("alice", "alice", " bob ", 42, "élise"),
    hold({ all: true }),
    within({ from: JANUARY, until: MARCH }),
  ],
  invalid: [
    ["needs a person, an account", hold({})],
    ["needs a person, an account", hold({ all: false, accounts: [] })],
    ["accounts[1]", accounts("alice", " \u00a0")],
    ["accounts[0]", accounts("x".repeat(257))],
    ["accounts[0]", accounts(true)],
    // Unquoted, an id this long has lost its last digits by the time that it is read.
    ["accounts[0]", accounts(2 ** 60)],
    ["spec.reason", { ...accounts("alice"), reason: " " }],
    ["release.reason", hold({ all: true }, { release: {} })],
    ["window.from", within({ from: "01/02/2026" })],
    ["window.from", within({ from: "2026-01-01T00:00:00" })],
    ["from must not be after until", within({ from: MARCH, until: JANUARY })],
  ],
};

const everyKind = (list: string[]) => hold({ accounts: list, conversations: list, records: list });

export const HOLD_EDITS: Record<"accepted" | "refused", Edit[]> = {
  accepted: [
    ["more subjects, in any order and written twice", accounts("bob", 7), accounts("al", 7, "bob", "bob")],
    ["the removal of a repeat", accounts("bob", "bob"), accounts("bob")],
    ["another kind of subject", accounts("bob"), hold({ accounts: ["bob"], records: ["r"] })],
    ["all in place of its subjects", accounts("bob"), hold({ all: true })],
    ["the longest lists that are compared exactly", everyKind(many(900)), everyKind(many(900).reverse())],
    ["growth to the longest lists", everyKind(many(81)), everyKind(many(10_000).reverse())],
    ["an edit of the longest lists", everyKind(many(9999)), everyKind(many(10_000))],
    ["a wider window", within({ from: MARCH, until: MARCH }), within({ from: JANUARY })],
    [
      "a time's whole day",
      within({ from: JANUARY, until: MARCH }),
      within({ from: JANUARY.slice(0, 10), until: MARCH.slice(0, 10) }),
    ],
    ["the removal of its window", within({ from: JANUARY, until: MARCH }), hold({ all: true })],
    ["a release", accounts("bob"), hold({ accounts: ["bob"] }, release)],
  ],
  refused: [
    ["one subject in place of another", accounts("al", "bob"), accounts("al", "carol")],
    ["the loss of the last of 900", accounts(...many(900)), accounts(...many(899), "other")],
    ["a shorter long list", accounts(...many(5000)), accounts(...many(4999))],
    ["the removal of a whole list", hold({ accounts: ["a"], conversations: ["c"] }), accounts("a")],
    ["one record in place of another", hold({ records: ["a"] }), hold({ records: ["b"] })],
    ["subjects in place of all", hold({ all: true }), accounts("bob")],
    ["a window where there was none", hold({ all: true }), within({ until: MARCH })],
    ["a later start", within({ from: JANUARY }), within({ from: MARCH })],
    ["an earlier end", within({ until: MARCH }), within({ until: JANUARY })],
    ["taking back a release", hold({ all: true }, release), hold({ all: true })],
    ["subjects added after its release", hold({ accounts: ["a"] }, release), hold({ accounts: ["a", "b"] }, release)],
  ],
};

const minimum = (fields: object) => ({ reason: "Tax law", minAge: "10y", ...fields });
const invoices = { name: "invoice", clock: { column: "issued_at" } };

export const MINIMUMS: Cases = {
  valid: [
    minimum({ messages: {} }),
    minimum({ external: { policies: ["posts"] }, ...release }),
    minimum({ table: { ...invoices, condition: "total > 0" } }),
  ],
  invalid: [
    ["exactly one of", minimum({})],
    ["exactly one of", minimum({ messages: {}, table: invoices })],
    ["write whole numbers", minimum({ messages: {}, minAge: "6mo" })],
    ["clock: Required", minimum({ table: { name: "invoice" } })],
  ],
};

const erasure = (fields: object) => ({ reference: "DSR-1", subjects: { accounts: ["2"] }, ...fields });

export const ERASURES: Cases = {
  valid: [erasure({}), erasure({ dryRun: true }), erasure({ withdraw: { reason: "Filed in error" } })],
  invalid: [
    ["reference: Required", erasure({ reference: undefined })],
    ["needs a person or an account", erasure({ subjects: { accounts: [] } })],
    ["subjects.all", erasure({ subjects: { accounts: ["2"], all: true } })],
  ],
};
