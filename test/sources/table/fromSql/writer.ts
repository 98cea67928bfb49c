import type { Dice } from "../../../support/dice.ts";

export const TABLES = ["parent", "child", "grandchild", "other"];

/** Writes a job's DELETEs and UPDATEs, and remembers what kind they were. */
export class Writer {
  isPlain = true;
  isBatched = false;
  readonly #roll: Dice;
  readonly #schema: string;

  constructor(roll: Dice, schema: string) {
    this.#roll = roll;
    this.#schema = schema;
  }

  work(): string[] {
    const [roll, s] = [this.#roll, this.#schema];
    const any = () => this.#statement(roll.pick(TABLES));
    const due = this.#age("");
    const parents = `up IN (SELECT id FROM ${s}parent WHERE ${due})`;
    const last = () => this.#write("parent", () => due);
    return roll.pick([
      ...Array(4).fill(() => [this.#statement("parent")]),
      ...Array(2).fill(() => [any()]),
      ...Array(3).fill(() => [any(), any()]),
      () => [this.#statement("other"), this.#statement("other"), any()],
      () => [`DELETE FROM ${s}child WHERE ${parents}`, last()],
      () => [
        `DELETE FROM ${s}grandchild WHERE up IN (SELECT id FROM ${s}child WHERE ${parents})`,
        `DELETE FROM ${s}child WHERE ${parents}`,
        last(),
      ],
      () => [`DELETE FROM ${s}child c USING ${s}parent p WHERE p.id = c.up AND ${this.#age("p.")}`, last()],
      () => [this.#statement("parent"), `DELETE FROM ${s}child WHERE ${parents}`, last()],
      () => [`UPDATE ${s}child SET up = NULL WHERE ${parents}`, last()],
      () => [
        last(),
        `DELETE FROM ${s}child WHERE ${roll.pick([parents, "up IS NULL", `up NOT IN (SELECT id FROM ${s}parent)`])}`,
      ],
      () => [
        `UPDATE ${s}other SET state = 'gone'${roll.pick(["", ", changed = now()"])} WHERE ${roll.pick(["state = 'done'", "note = 'x'"])} AND ${due}`,
        `DELETE FROM ${s}other WHERE state = ${roll.pick(["'gone'", "'done'"])} AND changed < now() - interval '10 days'`,
      ],
    ])();
  }

  /** Marks the job as one that may be refused. */
  #odd(text: string): string {
    this.isPlain = false;
    return text;
  }

  #age(row: string): string {
    const days = `interval '${this.#roll.pick([10, 30, 30, 60])} days'`;
    return this.#roll.pick([
      `${row}at < now() - ${days}`,
      `${row}at + ${days} <= current_timestamp`,
      `now() - ${row}local > ${days}`,
      `${row}local < clock_timestamp() - interval '30 days'`,
      `${row}day < now() - ${days}`,
      `${row}at < now() - interval '1 year'`,
      `coalesce(${row}changed, ${row}at) < now() - ${days}`,
      `${row}at < '${new Date(Date.now() - 70 * 86_400_000).toISOString().slice(0, 10)}'`,
    ]);
  }

  #statement(table: string): string {
    const [roll, s] = [this.#roll, this.#schema];
    const read = s + (table === "other" ? "parent" : "other");
    const more = roll.pick([
      ...Array(4).fill(() => ""),
      (row) => ` AND ${row}state ${roll.pick(["= 'done'", "<> 'new'", "IN ('done', 'gone')", "IS NULL"])}`,
      (row) => ` AND (${row}lot = 1 OR ${row}note IS NULL)`,
      (row) =>
        ` AND ${row}lot ${roll.pick(["IN", "NOT IN"])} (SELECT x.lot FROM ${read} x WHERE x.state = 'new' AND x.id < 9)`,
      (row) => ` AND NOT EXISTS (SELECT FROM ${read} x WHERE x.up = ${row}id)`,
      (row) => this.#odd(` AND (SELECT count(*) FROM ${s}${table} x WHERE x.lot = ${row}lot AND x.id > ${row}id) >= 1`),
    ]);
    const [isUpdate, guard] = [roll.chance(0.25), roll.chance(0.8)];
    const guarded = (row) => (!isUpdate ? "" : guard ? ` AND ${row}note IS NOT NULL` : this.#odd(""));
    const set = `note = ${roll.pick(["NULL", "NULL::text"])}${roll.pick(["", "", ", changed = now()", ", state = 'gone'"])}`;
    return this.#write(table, (row) => this.#age(row) + more(row) + guarded(row), isUpdate ? set : undefined);
  }

  #write(table: string, tests: (row: string) => string, set?: string): string {
    const [roll, name] = [this.#roll, this.#schema + table];
    const head = set ? `UPDATE ${name} t SET ${set}` : `DELETE FROM ${name} t`;
    const join = set ? "FROM" : "USING";
    const key = () =>
      roll.chance(0.75)
        ? roll.pick(["id", "id", "lot, id", "tableoid, ctid"])
        : this.#odd(roll.pick(["lot", "code", "ctid"]));
    const batch = (columns: string, joined = "") => {
      this.isBatched = true;
      const odd = [
        "LIMIT 0",
        "ORDER BY b.id LIMIT 2 OFFSET 1",
        `LIMIT greatest(0, (SELECT count(*) FROM ${name}) - 10)`,
      ];
      const tail = roll.chance(0.85)
        ? roll.pick(["LIMIT 2", "ORDER BY b.at LIMIT 1", "FETCH FIRST 3 ROWS ONLY FOR UPDATE OF b SKIP LOCKED"])
        : this.#odd(roll.pick(odd));
      return `SELECT ${columns.replace(/\w+/g, "b.$&")} FROM ${name} b ${joined && `${joined} AND`} ${joined ? "" : "WHERE"} ${tests("b.")} ${tail}`;
    };
    const joined = `(SELECT 1 AS k UNION SELECT 2) j ON j.k = b.lot`;
    const statement = roll.pick([
      ...Array(5).fill(() => `${head} WHERE ${tests("t.")}`),
      ...Array(2).fill((columns = key()) => `${head} WHERE (${columns}) IN (${batch(columns)})`),
      () => `${head} WHERE id = ANY (ARRAY(${batch("id")}))`,
      () => `WITH due AS (${batch("id")}) ${head} ${join} due WHERE t.id = due.id`,
      () =>
        `${head} WHERE id IN (${batch("id", roll.pick([`JOIN ${joined} WHERE true`, `LEFT JOIN ${joined} WHERE j.k IS NULL`]))})`,
    ])();
    if (roll.chance(0.8)) return statement;
    const around = roll.chance(0.8)
      ? "SELECT count(*) FROM gone"
      : this.#odd(
          `INSERT INTO ${this.#schema}other (id, lot) SELECT id + 100, 0 FROM gone WHERE id < 100 ON CONFLICT DO NOTHING`,
        );
    return `WITH gone AS (${statement} RETURNING t.id) ${around}`;
  }
}
