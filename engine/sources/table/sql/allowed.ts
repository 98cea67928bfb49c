import { type NodeKind, SqlProblem } from "./tree.ts";

export const words = (text: string): ReadonlySet<string> => new Set(text.trim().split(/\s+/));

/** Built-in functions that only compute. None makes a value much larger than its arguments. */
export const FUNCTIONS = words(`
  abs ceil ceiling div floor mod power round sign sqrt trunc
  ascii btrim char_length character_length concat concat_ws decode encode initcap left length like_escape lower ltrim md5
  octet_length position regexp_count regexp_like regexp_match regexp_replace regexp_split_to_array regexp_substr replace
  reverse right rtrim sha256 similar_to_escape split_part starts_with string_to_array strpos substr substring to_char
  to_number translate upper
  age date date_bin date_part date_trunc extract isfinite make_date make_interval make_timestamp make_timestamptz now
  overlaps timezone to_date to_timestamp transaction_timestamp
  array_length array_lower array_position array_to_string array_upper cardinality num_nonnulls num_nulls
  json_array_length json_extract_path json_extract_path_text json_typeof jsonb_array_length jsonb_extract_path
  jsonb_extract_path_text jsonb_path_exists jsonb_path_match jsonb_path_query_first jsonb_typeof
  isempty lower_inf upper_inf family host masklen uuid_extract_timestamp`);

export const AGGREGATES = words("array_agg avg bool_and bool_or count every max min string_agg sum");

export function isCallable(name: string): boolean {
  return FUNCTIONS.has(name) || AGGREGATES.has(name);
}

/** Functions for a FROM clause, each with the names of its columns. One with none names its column after itself. */
export const ROW_FUNCTIONS = new Map<string, string[]>([
  ["unnest", []],
  ...["json", "jsonb"].flatMap((json): [string, string[]][] => [
    [`${json}_array_elements`, ["value"]],
    [`${json}_array_elements_text`, ["value"]],
    [`${json}_each`, ["key", "value"]],
    [`${json}_each_text`, ["key", "value"]],
  ]),
]);

/** What a value may be cast to. The reg* types are left out, since they read the catalog. */
export const TYPES = words(`
  bool bpchar bytea cidr date daterange float4 float8 inet int2 int4 int4range int8 int8range interval json jsonb jsonpath
  numeric numrange text time timestamp timestamptz timetz tsrange tstzrange uuid varchar`);

/** Each node that may appear, with the fields of it that the printer prints. One with any other is refused, not misread. */
const NODES: Partial<Record<NodeKind, ReadonlySet<string>>> = {
  A_ArrayExpr: words("elements list_start list_end"),
  A_Const: words("ival fval sval boolval isnull"),
  A_Expr: words("kind name lexpr rexpr rexpr_list_start rexpr_list_end"),
  A_Indices: words("is_slice lidx uidx"),
  A_Indirection: words("arg indirection"),
  BooleanTest: words("arg booltesttype"),
  BoolExpr: words("boolop args"),
  CaseExpr: words("arg args defresult"),
  CoalesceExpr: words("args"),
  CollateClause: words("arg collname"),
  ColumnRef: words("fields"),
  FuncCall: words("funcname args funcformat agg_star agg_distinct agg_filter agg_order"),
  JoinExpr: words("jointype larg rarg quals usingClause"),
  MinMaxExpr: words("op args"),
  NamedArgExpr: words("name arg argnumber"),
  NullTest: words("arg nulltesttype"),
  RangeFunction: words("functions alias lateral"),
  RangeSubselect: words("subquery alias lateral"),
  RangeVar: words("schemaname relname inh relpersistence alias"),
  RowExpr: words("args row_format"),
  SelectStmt: words(`distinctClause targetList fromClause whereClause groupClause havingClause sortClause
    limitOffset limitCount limitOption op all larg rarg`),
  SortBy: words("node sortby_dir sortby_nulls"),
  SQLValueFunction: words("op typmod"),
  SubLink: words("subLinkType testexpr operName subselect"),
  TypeCast: words("arg typeName"),
  TypeName: words("names typmods typemod arrayBounds"),
};

const IN_WORDS: Record<string, string> = {
  CurrentOfExpr: "WHERE CURRENT OF",
  ParamRef: "A parameter",
  RangeTableSample: "TABLESAMPLE",
  bsval: "A bit string",
  intoClause: "INTO",
  isNatural: "NATURAL JOIN",
  lockingClause: "A lock",
  over: "A window function",
  useOp: "ORDER BY with USING",
  valuesLists: "VALUES",
  withClause: "WITH",
};

export function requireAllowed(kind: string, fields: object): void {
  const known = NODES[kind as NodeKind];
  const [refused, about] = known
    ? (Object.entries(fields).find(([field]) => field !== "location" && !known.has(field)) ?? [])
    : [kind, fields];
  if (refused === undefined) return;
  const message = `${IN_WORDS[refused] ?? `This kind of SQL (${refused})`} is not allowed.`;
  const problem = new SqlProblem(message, about);
  throw problem.location === undefined ? new SqlProblem(message, fields) : problem;
}

/** The name, if it is on the list and in no schema but Postgres's own. */
export function builtIn(
  what: string,
  parts: readonly string[],
  isListed: (name: string) => boolean,
  about: unknown,
): string {
  const name = parts.at(-1) ?? "";
  if (isListed(name) && ["", "pg_catalog"].includes(parts.slice(0, -1).join("."))) return name;
  throw new SqlProblem(`The ${what} ${parts.join(".")} is not one of the built-in ones that a policy may use.`, about);
}
