import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { readAccountList } from "../../cli/accountList.ts";
import { holdSpec } from "../../engine/rules/hold.ts";
import { runLapse } from "../support/commands.ts";
import { scratchFolder } from "../support/processes.ts";

const read = (text: string | Buffer, column?: string) => readAccountList(Buffer.from(text), column).accounts;

test.for<[string | Buffer, string?]>([
  ["007\n4711\n"],
  ["\ufeff007\r\n\r\n 4711 \r\n007"],
  ["007, 4711"],
  ["```csv\naccount\n007\n4711\n```\n"],
  ["Custodians in the matter, second list\n\nAccount ID\n007\n4711"],
  ["Custodians;\n\nName;Customer ID\nA;007\nB;4711"],
  ["Accounts\nAccount ID\n007\n4711"],
  ["List of people\n007\n4711"],
  ['sep=;\nMatter 12;;\n;;\nName;Customer No.;Note\n"A, b";007;"x\ny"\n;;\nB;4711;1,5'],
  ["name\tKundennummer\ra\t007\rb\t4711\r", "KUNDENNUMMER "],
  ['id,login\n1,"=""007"""\nid,login\n2,\'4711', "login"],
  [Buffer.from("\ufeffname\taccount\r\né\t007\r\nb\t4711", "utf16le")],
])("a list as people save it gives the same accounts: %j", ([text, column]) => {
  expect(read(text, column)).toEqual(["007", "4711"]);
});

test.for<[string | Buffer, string, string?]>([
  ["id,account\n1,2", "Several columns may have the accounts: id, account"],
  ["a,b\n1,2\n3,4", "Name the one with the accounts in --column"],
  ["a,b\n1,2", "No column is called c. Its columns seem to be: a, b", "c"],
  ["Kundennummer\n007\n4711", "may be a header or an account"],
  ["account,name\n1,a\n,b", "Line 3 has nothing under account"],
  ["account\n1.23457E+11", "a spreadsheet has reformatted"],
  [Buffer.from("account\nRen\xe9", "latin1"), "not UTF-8"],
  ["Custodians;\nName;Number\nA;007", "more cells than the header"],
  ["alice\nbob\nuser\ncarol", "looks like a header"],
  ["account\n\n", "no accounts"],
])("a list that is ambiguous or damaged is refused with the cause: %j", ([text, cause, column]) => {
  expect(() => read(text, column)).toThrow(cause);
});

test("`hold create` prints a manifest whose ids stay text, and whose dates are whole days in every zone", async () => {
  const file = join(scratchFolder("list"), "list.csv");
  writeFileSync(file, "account\n007\nno\n1e3\n");
  const { stdout } = await runLapse([
    "hold",
    "create",
    "case",
    "--reason",
    "Order: 1",
    "--accounts-from",
    file,
    "--from",
    "2026-01-31",
    "--until",
    "2026-01-31",
  ]);
  for (const version of ["1.1", "1.2"] as const)
    expect(holdSpec.parse(parse(stdout, { version }).spec)).toMatchObject({
      subjects: { accounts: ["007", "no", "1e3"] },
      window: { from: Date.parse("2026-01-30T10:00:00Z"), until: Date.parse("2026-02-01T11:59:59.999Z") },
    });
});
