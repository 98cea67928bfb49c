import { type Dice, dice } from "../../../support/dice.ts";

/** Made once in the database. The schema `extra` is off the search path. */
export const SHARED_TYPES = `CREATE SCHEMA extra; CREATE EXTENSION citext SCHEMA extra; CREATE EXTENSION ltree SCHEMA extra;
  CREATE COLLATION extra.loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
  CREATE TYPE extra.label AS ENUM ('k0', 'k1', 'k2', 'k3', 'k4', 'k5', 'k6', 'k7', 'k8', 'k9');
  CREATE DOMAIN extra.badge AS extra.label; CREATE DOMAIN extra.code AS text; CREATE DOMAIN extra.mail AS extra.citext`;

const LOOSE = "text COLLATE extra.loose";
const lower = (n: number) => `k${n}`;
const upper = (n: number) => `K${n}`;

/** A key's type and spelling, and then those of a column that refers to it. */
const KEY_TYPES: [string, (n: number) => string, string, (n: number) => string][] = [
  ["int", String, "int", String],
  ["bigint", String, "smallint", String],
  ["numeric", (n) => `${n}.0`, "int", String],
  ["numeric", (n) => `${n}.50`, "numeric", (n) => `${n}.5`],
  ["uuid", (n) => `${n}`.repeat(32), "uuid", (n) => `${n}`.repeat(32)],
  ["varchar(9)", lower, "text", lower],
  ["char(6)", lower, "text", (n) => `k${n}  `],
  ["extra.code", lower, "text", lower],
  ["extra.citext", lower, "extra.citext", upper],
  ["extra.mail", lower, "extra.citext", upper],
  ["extra.ltree", lower, "extra.ltree", lower],
  ["extra.label", lower, "extra.label", lower],
  [LOOSE, lower, LOOSE, upper],
  ['text COLLATE "C"', lower, 'text COLLATE "POSIX"', lower],
  ["int[]", (n) => `{${n}}`, "int[]", (n) => `{${n}}`],
  ["timestamp", (n) => `2020-01-1${n}`, "date", (n) => `2020-01-1${n}`],
];

/** An owner's type, and how it may spell the account that is held. */
const OWNER_TYPES: [string, string[]][] = [
  ["text", ["held"]],
  ["extra.citext", ["held", "HELD"]],
  [LOOSE, ["held", "HÉLD"]],
];

const STATE_TYPES: [string, (n: number) => string][] = [
  ["text", lower],
  ["extra.citext", upper],
  [LOOSE, upper],
  ["extra.badge", lower],
];

/** "separate" and "inherited" tables have a key in each part, so both parts can have the same value. */
const SHAPES = ["plain", "plain", "composite", "partitioned", "separate", "inherited"] as const;
const BLOCKING = ["NO ACTION", "RESTRICT"];

interface Row {
  id: number;
  part: number;
  key: number;
  isHeld: boolean;
  values: string[];
}

interface Table {
  name: string;
  shape: (typeof SHAPES)[number];
  keyType: (typeof KEY_TYPES)[number];
  isListed: boolean;
  columns: string[];
  rows: Row[];
}

interface Key {
  from: Table;
  to: Table;
  /** Set if the key is on one part, or refers to one. */
  fromPart: number | undefined;
  toPart: number | undefined;
  column: string;
  action: string;
  deferred: boolean;
  refs: Map<Row, Row>;
}

const hasParts = ({ shape }: Table) => !["plain", "composite"].includes(shape);
const hasKeyPerPart = ({ shape }: Table) => shape === "separate" || shape === "inherited";
const isComposite = ({ shape }: Table) => shape === "composite" || shape === "partitioned";
const partOf = (table: Table, part: number | undefined) =>
  part === undefined || (part === 0 && table.shape === "inherited") ? table.name : `${table.name}_${part}`;

function tableFrom(roll: Dice, index: number, stateType: (typeof STATE_TYPES)[number]): Table {
  const [shape, keyType, [ownerType, spellings]] = [roll.pick(SHAPES), roll.pick(KEY_TYPES), roll.pick(OWNER_TYPES)];
  const columns = ["id int", "part int", `key ${keyType[0]}`, "at timestamptz", `owner ${ownerType}`];
  const table: Table = { name: `t${index}`, shape, keyType, isListed: false, columns, rows: [] };
  columns.push(`state ${stateType[0]}`, "touches int");
  // Row 0 is young and refers to nothing, so it is a safe default.
  for (let n = 0; n <= 8; n++) {
    const [part, isHeld] = [n % 2, n > 0 && roll.chance(0.08)];
    const key = shape === "plain" ? n : Math.floor(n / 2);
    const at = `now() - interval '${n > 0 && roll.chance(0.65) ? roll.between(100, 103) : 1} days'`;
    const texts = [keyType[1](key), isHeld ? roll.pick(spellings) : "free", stateType[1](roll.between(0, 2))];
    const [value, owner, state] = texts.map((text) => `'${text}'`);
    const id = 100 * index + n;
    table.rows.push({ id, part, key, isHeld, values: [`${id}`, `${part}`, value, at, owner, state, "0"] });
  }
  return table;
}

function keyFrom(roll: Dice, from: Table, to: Table, actions: string[]): Key {
  // Postgres cannot give a partitioned table a key to its own partition.
  const onOnePart =
    from.shape === "inherited" || (from === to && hasKeyPerPart(to)) || (hasParts(from) && roll.chance(0.4));
  const [fromPart, toPart] = [
    onOnePart ? roll.between(0, 1) : undefined,
    hasKeyPerPart(to) ? roll.between(0, 1) : undefined,
  ];
  const [column, action, density] = [`c${from.columns.length}`, roll.pick(actions), roll.pick([0.2, 0.5, 0.9])];
  const [, , type, spell] = to.keyType;
  const hasDefault = action === "SET DEFAULT" && toPart !== 1;
  from.columns.push(`${column}_part int DEFAULT 0`, `${column} ${type} ${hasDefault ? `DEFAULT '${spell(0)}'` : ""}`);
  const refs = new Map<Row, Row>();
  for (const row of from.rows) {
    const target = roll.pick(to.rows.filter(({ part }) => part === (toPart ?? part)));
    if (row !== from.rows[0] && roll.chance(density)) refs.set(row, target);
    row.values.push(`${target.part}`, refs.has(row) ? `'${spell(target.key)}'` : "NULL");
  }
  return { from, to, fromPart, toPart, column, action, deferred: roll.chance(0.25), refs };
}

function createTable(table: Table): string {
  const { name, shape, columns, rows } = table;
  const create = `CREATE TABLE ${name} (${columns.join(", ")}) ${hasParts(table) && shape !== "inherited" ? "PARTITION BY LIST (part)" : ""}`;
  const parts =
    shape === "inherited"
      ? [`CREATE TABLE ${name}_1 () INHERITS (${name})`]
      : [0, 1].map((part) => `CREATE TABLE ${name}_${part} PARTITION OF ${name} FOR VALUES IN (${part})`);
  const unique = hasKeyPerPart(table)
    ? [0, 1].map((part) => `ALTER TABLE ${partOf(table, part)} ADD UNIQUE (key)`)
    : [`ALTER TABLE ${name} ADD UNIQUE (${isComposite(table) ? "part, " : ""}key)`];
  const inserts = [0, 1].map((part) => {
    const values = rows.filter((row) => row.part === part).map((row) => `(${row.values.join(", ")})`);
    return `INSERT INTO ${partOf(table, hasParts(table) ? part : undefined)} VALUES ${values.join(", ")}`;
  });
  return [create, ...(hasParts(table) ? parts : []), ...unique, ...inserts].join(";\n");
}

function addKey({ from, to, fromPart, toPart, column, deferred }: Key, action: string, otherwise: string): string {
  const [referring, referred] = isComposite(to) ? [`${column}_part, ${column}`, "part, key"] : [column, "key"];
  return `ALTER TABLE ${partOf(from, fromPart)} ADD CONSTRAINT ${from.name}_${column} FOREIGN KEY (${referring}) REFERENCES ${partOf(to, toPart)} (${referred})
    ON DELETE ${action} ${deferred ? "DEFERRABLE INITIALLY DEFERRED" : otherwise}`;
}

/** Up to two triggers that move another table's rows, and perhaps one that refuses a row. */
function triggersFor(roll: Dice, tables: Table[]): string[] {
  const bodies = ["BEFORE", "AFTER"].flatMap((when) => {
    const [on, target] = roll.shuffled(tables);
    const body = `EXECUTE format('UPDATE %I.${target.name} SET touches = touches + 1 WHERE id %% 3 = $1 %% 3', TG_TABLE_SCHEMA) USING OLD.id`;
    return roll.chance(0.25) ? [{ on, when, body }] : [];
  });
  const on = roll.pick(tables);
  if (roll.chance(0.15))
    bodies.push({ on, when: "BEFORE", body: `IF OLD.id = ${roll.pick(on.rows).id} THEN RAISE 'no'; END IF` });
  return bodies.map(
    (
      { on, when, body },
      n,
    ) => `CREATE FUNCTION f${n}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${body}; RETURN OLD; END $$;
      CREATE TRIGGER f${n} ${when} DELETE ON ${on.name} FOR EACH ROW EXECUTE FUNCTION f${n}()`,
  );
}

/** The held rows, and all that a held row of the policy's table keeps through listed tables. */
function protectedIds(tables: Table[], keys: Key[]): number[] {
  const kept = new Set(tables[0].rows.filter(({ isHeld }) => isHeld));
  for (const parent of kept) {
    for (const { from, fromPart, toPart, refs } of keys.filter((key) => key.from.isListed)) {
      const binds = (row: Row) => toPart === undefined || row.part === (fromPart ?? row.part);
      for (const row of from.rows) if (refs.get(row) === parent && binds(row)) kept.add(row);
    }
  }
  return [...kept, ...tables.flatMap(({ rows }) => rows.filter(({ isHeld }) => isHeld))].map(({ id }) => id);
}

/** A key as plain SQL sees it. `pairs` lists each row that refers through it, with the row that it refers to. */
function described({ from, to, fromPart, toPart, column, action }: Key) {
  const rowsOf = (table: Table, part: number | undefined) =>
    `${table.shape === "inherited" ? "ONLY " : ""}twin.${partOf(table, part)}`;
  const cast = to.keyType[0].startsWith("char")
    ? "::char(6)"
    : to.keyType[0].includes("COLLATE")
      ? ` ${to.keyType[0].slice(5)}`
      : "";
  const key = to.keyType[0] === "extra.mail" ? "p.key::extra.citext" : "p.key";
  const pairs = `SELECT r.id AS row, p.id AS referred FROM ${rowsOf(from, fromPart)} r, ${rowsOf(to, toPart)} p
    WHERE ${key} = r.${column}${cast} ${isComposite(to) ? `AND p.part = r.${column}_part` : ""}`;
  return { name: `${from.name}_${column}`, from: from.name, to: to.name, isListed: from.isListed, action, pairs };
}

/** A schema with its rows, a policy on its table `t0`, and a twin in which a plain DELETE does what that policy should. */
export function generateSchema(seed: number) {
  const roll = dice(seed, "schema");
  const stateType = roll.pick(STATE_TYPES);
  const tables = Array.from({ length: roll.between(2, 5) }, (_, index) => tableFrom(roll, index, stateType));
  const [own] = tables;
  const inside = [own];
  const keys: Key[] = [];
  const addFrom = (from: Table) => {
    const actions = inside.includes(from) ? [...BLOCKING, "CASCADE", "CASCADE", "SET NULL", "SET DEFAULT"] : BLOCKING;
    const targets =
      keys.some((key) => key.from === from) || from === own ? inside : inside.filter((each) => each !== from);
    keys.push(keyFrom(roll, from, roll.pick(targets), actions));
  };
  for (const table of tables.slice(1)) {
    table.isListed = roll.chance(0.8);
    if (table.isListed) inside.push(table);
    addFrom(table);
  }
  for (let more = roll.between(0, 4); more > 0; more--) addFrom(roll.pick(tables));
  // A row with two owners, as a reply has its author and its post, is where a cascade can reach too far.
  for (const table of inside.slice(1).filter(() => roll.chance(0.5)))
    for (const to of [own, roll.pick(inside.slice(1))]) keys.push(keyFrom(roll, table, to, [...BLOCKING, "CASCADE"]));
  own.isListed = keys.some(({ from }) => from === own) && roll.chance(0.3);
  const triggers = triggersFor(roll, tables);
  const ddl = (actionOf: (key: Key) => string, deferrable = "") =>
    [...tables.map(createTable), ...keys.map((key) => addKey(key, actionOf(key), deferrable)), ...triggers].join(";\n");
  const operator = roll.pick([undefined, "In", "NotIn"]);
  return {
    tables: tables.map(({ name }) => name),
    listed: tables.filter(({ isListed }) => isListed).map(({ name }) => name),
    ddl: ddl(({ action }) => action),
    bareDdl: createTable(own),
    keys: keys.map(described),
    // Only a listed table's keys to the policy's table cascade. The oracle itself deletes what goes through the others.
    twinDdl: ddl(
      ({ from, to, action }) =>
        action.startsWith("SET") ? action : from.isListed && to === own ? "CASCADE" : "NO ACTION",
      "DEFERRABLE",
    ),
    where: operator ? [{ column: "state", operator, values: ["k1"] }] : [],
    due: `at < now() - interval '90 days' ${operator ? `AND state${stateType[0] === "extra.badge" ? "::extra.label" : ""} ${operator === "In" ? "=" : "<>"} 'k1'` : ""}`,
    hasHold: roll.chance(0.6),
    heldIds: own.rows.filter(({ isHeld }) => isHeld).map(({ id }) => id),
    protectedIds: protectedIds(tables, keys),
    batchSize: roll.pick([2, 3, 250, 250]),
  };
}

export type Schema = ReturnType<typeof generateSchema>;
