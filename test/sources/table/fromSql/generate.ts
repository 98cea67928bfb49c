import { type Dice, dice } from "../../../support/dice.ts";
import { TABLES, Writer } from "./writer.ts";

/** Ages in days, well clear of every job's cut-off. */
const AGES = [0.2, 5, 20, 45, 100, 500, null];
const ACTIONS = ["CASCADE", "CASCADE", "NO ACTION", "SET NULL", undefined];

export interface Job {
  /** For the schema that comes first on the search path. */
  ddl: string;
  rows: string;
  statements: string[];
  /** It is one statement in a form that has to get a policy. */
  isPlain: boolean;
  isBatched: boolean;
  /** It has a key by which deleting a row can take or change others of the same table. */
  hasSelfKey: boolean;
}

export function generateJob(seed: number, schema: string): Job {
  const roll = dice(seed, "job");
  const tables = generateTables(roll);
  const usesPath = roll.chance(0.4);
  const writer = new Writer(roll, usesPath ? "" : `${schema}.`);
  const work = writer.work();
  const path = roll.pick([
    `SET search_path = ${schema}, public`,
    `SELECT set_config('search_path', '${schema}', false)`,
  ]);
  const before = [...(usesPath ? [path] : []), ...(roll.chance(0.15) ? ["SET TIME ZONE 'Asia/Tokyo'"] : [])];
  const undone = `DELETE FROM ${schema}.other WHERE id > 0`;
  const [frame, isPlainFrame] = roll.pick([
    ...Array(6).fill([[...before, ...work], true]),
    ...Array(3).fill([["BEGIN", ...before.map((each) => each.replace(/^SET/, "SET LOCAL")), ...work, "COMMIT"], true]),
    [
      [...before, "BEGIN", "SAVEPOINT a", "SET search_path = public", undone, "ROLLBACK TO a", ...work, "COMMIT"],
      false,
    ],
    [[...before, "BEGIN", ...work, "ROLLBACK"], false],
  ]);
  const isPlain = isPlainFrame && writer.isPlain && work.length === 1 && !frame.join().includes("Tokyo");
  // A policy keeps a row whose clock is before 1971, and the draft has to say so.
  const ancient = "UPDATE parent SET at = '1960-01-01', local = '1960-01-01', day = '1960-01-01' WHERE id > 9;";
  const rows = tables.rows + (isPlain && roll.chance(0.2) ? ancient : "");
  return { ...tables, rows, statements: frame, isPlain, isBatched: writer.isBatched };
}

function generateTables(roll: Dice) {
  const isPartitioned = roll.chance(0.2);
  const columns = `id int PRIMARY KEY, at timestamptz, local timestamp, day date, state text, lot int NOT NULL, code int,
    note text, changed timestamptz, up int, side int`;
  const tables = TABLES.map((name) =>
    name === "parent" && isPartitioned
      ? `CREATE TABLE parent (${columns}) PARTITION BY HASH (id);
         ${[0, 1].map((n) => `CREATE TABLE parent_${n} PARTITION OF parent FOR VALUES WITH (MODULUS 2, REMAINDER ${n});`).join("")}`
      : `CREATE TABLE ${name} (${columns}, UNIQUE (code));`,
  );
  const keys = [
    ["child", "up", "parent", roll.pick(ACTIONS)],
    ["grandchild", "up", "child", roll.pick(ACTIONS)],
    ["parent", "up", "parent", roll.chance(0.3) && roll.pick(ACTIONS)],
    ["parent", "side", "parent", roll.chance(0.1) && "NO ACTION"],
    ["child", "side", "parent", roll.chance(0.1) && "NO ACTION"],
  ].filter(([, , , action]) => action);
  const constraints = keys.map(
    ([from, column, to, action]) =>
      `ALTER TABLE ${from} ADD FOREIGN KEY (${column}) REFERENCES ${to} ON DELETE ${action};`,
  );
  const ago = () => `now() - ${roll.pick(AGES)} * interval '1 day'`;
  const reference = (id: number, share: number) => (id > 1 && roll.chance(share) ? roll.between(1, id - 1) : null);
  const rows = TABLES.map((name) => {
    const values = Array.from({ length: 12 }, (_, index) => {
      const id = index + 1;
      // The last is hours from its deadline, so that a wrong zone shows.
      const local = `(${id < 12 ? ago() : "now() - interval '30 days' + interval '4 hours'"}) AT TIME ZONE 'UTC'`;
      const state = roll.pick(["'new'", "'done'", "'done'", "'gone'", null]);
      const links = `${reference(id, name === "parent" ? 0.3 : 0.8)}, ${reference(id, 0.1)}`;
      return `(${id}, ${ago()}, ${local}, ${ago()}, ${state}, ${id % 4}, ${roll.chance(0.8) ? id : null}, ${roll.pick(["'x'", "'x'", null])}, ${ago()}, ${links})`;
    });
    return `INSERT INTO ${name} VALUES ${values.join(", ")};`;
  });
  const hasSelfKey = keys.some(([from]) => from === "parent");
  return { ddl: [...tables, ...constraints].join("\n"), rows: rows.join("\n"), hasSelfKey };
}
