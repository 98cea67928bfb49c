// What a script's SET, RESET and set_config can do to the rows that a statement takes.
import { type Fields, fieldsOf, findAll, type Node, partsOf } from "../../sql/tree.ts";
import { constantOf } from "./parts.ts";
import { type Statement, textOf } from "./script.ts";

export interface Setting {
  /** In lower case. "all" is RESET ALL's. */
  name: string;
  /** Undefined puts it back as it was. */
  values: string[] | undefined;
  isLocal: boolean;
  statement: Statement;
  /** Why nothing that runs under it can be drafted. */
  problem?: string | undefined;
}

/** A draft follows these, and the job's rows are counted under them. */
const FOLLOWED = ["search_path", "role", "timezone", "datestyle", "intervalstyle"];

/** These change how fast a statement runs, or what it reports. */
const HARMLESS = new RegExp(
  `^(${[
    "\\w+_(timeout|mem|cost|collapse_limit)",
    "(enable|jit|log|max_parallel|vacuum|effective|tcp)(_\\w+)?",
    "application_name|client_min_messages|synchronous_commit|temp_buffers|plan_cache_mode",
    "check_function_bodies|xmloption|default_tablespace|default_table_access_method",
    "(default_)?transaction_(isolation|deferrable)",
  ].join("|")})$`,
);

/** These are harmless only with such a value. */
const USUAL = new Map([
  ["session_replication_role", /^(origin|local)$/i],
  ["standard_conforming_strings", /^(on|true)$/i],
  ["client_encoding", /^(utf-?8|unicode)$/i],
  ["row_security", /^(on|off|true|false)$/i],
  ["transaction_read_only", /^(off|false|0)$/i],
  ["default_transaction_read_only", /^(off|false|0)$/i],
]);

const UNFOLLOWED = "Lapse cannot tell what that does to the rows that go. Take it out if it changes none.";

function settingOf(statement: Statement, name: string, values: string[] | undefined, isLocal: boolean): Setting[] {
  if (HARMLESS.test(name)) return [];
  const isUsual = values === undefined || USUAL.get(name)?.test(values.join());
  const problem = name.endsWith("read_only") ? "Postgres would refuse to write. Take READ ONLY out." : UNFOLLOWED;
  if (isUsual) return [{ name, values: undefined, isLocal, statement }];
  return [{ name, values, isLocal, statement, problem: FOLLOWED.includes(name) ? undefined : problem }];
}

/** The modes in BEGIN or SET TRANSACTION. */
export function modesOf(statement: Statement, options: unknown, prefix = ""): Setting[] {
  return findAll(options, "DefElem").flatMap(({ defname, arg }) =>
    settingOf(statement, `${prefix}${defname}`, [String(constantOf(arg))], prefix === ""),
  );
}

/** What a statement sets, if that is all that it does. */
export function settingsIn(statement: Statement): Setting[] | undefined {
  const set = fieldsOf(statement.tree, "VariableSetStmt");
  if (set) return settingsOfSet(statement, set);
  const [name, value, isLocal] = loneCallOf(statement.tree, "set_config") ?? [];
  if (typeof name !== "string" || typeof value !== "string" || typeof isLocal !== "boolean") return undefined;
  return settingOf(statement, name.toLowerCase(), [value], isLocal);
}

function settingsOfSet(statement: Statement, set: Fields<"VariableSetStmt">): Setting[] {
  const { kind, name = "all", args, is_local: isLocal = false } = set;
  if (name === "TRANSACTION") return modesOf(statement, args);
  if (name === "SESSION CHARACTERISTICS") return modesOf(statement, args, "default_");
  if (kind === "VAR_SET_CURRENT") return [{ name, values: [], isLocal, statement, problem: UNFOLLOWED }];
  const values = args?.map((each) => String(constantOf(each)));
  return settingOf(statement, name.toLowerCase(), values, isLocal);
}

/** For a statement that is refused, and may yet have changed a setting. */
export function hiddenSettingsIn(statement: Statement): Setting[] {
  const text = textOf(statement.tokens);
  const hasCode = "DoStmt" in statement.tree && /\b(search_path|time\s*zone|set\s+(local\s+)?role)\b/i.test(text);
  const maySet = hasCode || "DiscardStmt" in statement.tree || /\bset_config\b/i.test(text);
  return maySet ? [{ name: "", values: [], isLocal: false, statement, problem: UNFOLLOWED }] : [];
}

/** The arguments of `SELECT name(…)`, where they are constants and the statement has nothing else. */
export function loneCallOf(tree: Node, name: string): unknown[] | undefined {
  const { targetList = [], limitOption: _limit, op: _op, ...rest } = fieldsOf(tree, "SelectStmt") ?? {};
  const { funcname, args = [], ...call } = fieldsOf(fieldsOf(targetList[0], "ResTarget")?.val, "FuncCall") ?? {};
  const isAlone = targetList.length === 1 && Object.keys(rest).length === 0 && Object.keys(call).length === 2;
  const isNamed = [name, `pg_catalog.${name}`].includes(partsOf(funcname).join("."));
  const values = args.map(constantOf);
  return isAlone && isNamed && !values.includes(undefined) ? values : undefined;
}

/** Those of a session's changes that no later one has reset, in their order. */
export function inForce(changes: readonly Setting[]): Setting[] {
  const resets = ({ name, values }: Setting, earlier: string): boolean =>
    values === undefined &&
    (name === earlier ||
      (name === "session_authorization" && earlier === "role") ||
      (name === "all" && !["role", "session_authorization", "transaction_read_only", ""].includes(earlier)));
  return changes.filter(
    ({ name, values }, index) => values && !changes.slice(index + 1).some((later) => resets(later, name)),
  );
}
