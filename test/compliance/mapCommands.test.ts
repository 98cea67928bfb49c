import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { parse } from "yaml";
import { runLapse } from "../support/commands.ts";
import { createDatabase, query } from "../support/postgres.ts";
import { scratchFolder } from "../support/processes.ts";

// The staff outnumber the customers, and one partition lacks the foreign key.
const SCHEMA = `
  CREATE TABLE address (id int PRIMARY KEY, street text); INSERT INTO address VALUES (1, 'Anna Street'), (2, 'Bo Street');
  CREATE TABLE customer (id int PRIMARY KEY, email text, address_id int REFERENCES address);
  INSERT INTO customer VALUES (1, 'anna@example.com', 1), (2, 'bo@example.com', 2);
  CREATE TABLE staff (id int PRIMARY KEY, email text); INSERT INTO staff SELECT n, n || '@example.org' FROM generate_series(1, 900) n;
  CREATE TABLE payment (id int, customer_id int, staff_id int REFERENCES staff, month int, memo text) PARTITION BY LIST (month);
  CREATE TABLE june PARTITION OF payment FOR VALUES IN (6); CREATE TABLE july PARTITION OF payment DEFAULT;
  ALTER TABLE june ADD FOREIGN KEY (customer_id) REFERENCES customer;
  INSERT INTO payment VALUES (1, 1, 1, 7, NULL), (2, 2, 1, 6, 'A gift for Anna@example.com');
  CREATE TABLE film (id int PRIMARY KEY, title text)`;
const ANNA = "EMAIL = Anna@example.com";

test("from a drafted map, a customer is found, exported and erased by address, and a new table fails the check", async () => {
  const [url, cwd] = [await createDatabase(inject("postgresUrl")), scratchFolder("map")];
  await query(url, SCHEMA);
  mkdirSync(join(cwd, "rules"));
  const lapse = (...args: string[]) => runLapse(args, { cwd, env: { LAPSE_DATABASE_URL: url } });
  const ids = async (table: string) => (await query(url, `SELECT id FROM ${table} ORDER BY id`)).map(({ id }) => id);

  const draft = (await lapse("suggest", "--map")).stdout;
  expect(draft).not.toMatch(/anna|example\.(com|org)/i);
  expect(parse(draft).spec.tables).toMatchObject({
    "public.payment": { belongsTo: [{ column: "customer_id" }] },
    "public.film": { personal: false },
  });
  writeFileSync(join(cwd, "rules/map.yaml"), draft);
  expect(await lapse("check", "-f", "rules")).toMatchObject({ code: 0 });
  writeFileSync(join(cwd, "typo.yaml"), (await lapse("erasure", "create", "DSR/0", "custmer=1")).stdout);
  const typo = await lapse("check", "-f", "rules", "typo.yaml");
  expect([typo.code, typo.stdout]).toEqual([1, expect.stringMatching(/^ErasureRequest in default: UnknownPeople/)]);
  expect(await query(url, "SELECT FROM pg_namespace WHERE nspname ~ 'lapse'")).toEqual([]);
  const spec = { reason: "An order", subjects: { people: [{ customer: "1" }] } };
  const hold = { apiVersion: "lapse.dev/v1", kind: "LegalHold", metadata: { name: "case" }, spec };
  writeFileSync(join(cwd, "rules/hold.json"), JSON.stringify(hold));
  expect(await lapse("run", "-f", "rules", "--once")).toMatchObject({ code: 0 });

  const found = JSON.parse((await lapse("find", ANNA, "--everywhere", "-o", "json")).stdout);
  expect(found.records).toBe(3);
  expect(found.mentions[0].found).toContainEqual({ table: "public.payment", column: "memo", rows: 1 });
  await lapse("export", ANNA, "--out", "anna");
  expect(readFileSync(join(cwd, "anna/tables/public.address.csv"), "utf8")).toMatch(/\n1,Anna Street[^\n]*\n$/);
  expect((await lapse("export", "1", "--out", "both")).output).toContain("could have someone else's records");

  const request = (await lapse("erasure", "create", "DSR/1", ANNA)).stdout;
  writeFileSync(join(cwd, "rules/request.yaml"), request);
  await lapse("run", "-f", "rules", "--once");
  expect(await ids("payment")).toEqual([1, 2]);
  writeFileSync(
    join(cwd, "rules/hold.json"),
    JSON.stringify({ ...hold, spec: { ...spec, release: { reason: "Over" } } }),
  );
  const run = await lapse("run", "-f", "rules", "--once");
  expect([run.code, run.stdout]).toEqual([0, expect.stringMatching(/map:public.payment +Finished +1 /)]);
  const left = [await ids("customer"), await ids("payment"), await ids("address WHERE street <> ''")];
  expect(left).toEqual([[2], [2], [2]]);
  expect(await ids("staff WHERE email IS NOT NULL")).toHaveLength(900);
  expect(JSON.parse((await lapse("erasure", "certificate", "DSR/1")).stdout)).toMatchObject({ state: "complete" });

  await query(url, "CREATE TABLE review (id int, author int REFERENCES customer)");
  const check = await lapse("check", "-f", "rules");
  expect([check.code, check.stdout]).toEqual([1, expect.stringContaining("public.review: Unmapped")]);
});
