// Plays one story against Lapse, and compares what happens with what the story expects.

import assert from "node:assert/strict";
import { join } from "node:path";
import type { Lapse } from "../../support/lapse.ts";
import { query } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import { dump, linesOf, linesWith, readExport, readFiles, readLines } from "./evidence.ts";
import type { Contents, Story } from "./story.ts";

const PATIENCE = 90_000;
const ENDINGS = ["Complete", "NoMatch"];

/** A hold's record is kept for good, and says whom it named. It may have their identifiers, and nothing else of theirs. */
const HOLD_RECORD = /^lapse\.(holds|hold_history) /;

function checkDump({ markers, heldIdentifiers, after }: Story, dumped: string) {
  const allowed = linesOf(after).join("\n");
  const wrong = markers.flatMap((marker) => {
    const mayBeOnRecord = heldIdentifiers.includes(marker);
    const lines = linesWith(dumped, marker).filter((line) => !(mayBeOnRecord && HOLD_RECORD.test(line)));
    const expected = linesWith(allowed, marker).length;
    const tables = [...new Set(lines.map((line) => line.split(" ")[0]))];
    return lines.length === expected
      ? []
      : `${marker} is in ${lines.length} rows, not ${expected}: ${tables.join(", ")}`;
  });
  assert.ok(wrong.length === 0, `The dump disagrees\n${wrong.join("\n")}`);
}

/** Calls `reached` with each state in which the request comes to rest. */
export async function play(lapse: Lapse, story: Story, reached: (state: string) => void) {
  const { schema: namespace, hold, undo, archive, unmapped } = story;
  const sql = (text: string) => query(lapse.storeUrl(), `SET search_path = ${namespace}; ${text}`);
  const tables = [...Object.keys(story.before), ...(archive?.toFiles === false ? [`${archive.table}_archive`] : [])];
  const own = `policy_id IN (SELECT id FROM lapse.policies WHERE namespace = '${namespace}')`;
  const isMoving = async () =>
    (await lapse.count(
      `(SELECT policy_id FROM lapse.undo_copies UNION ALL SELECT policy_id FROM lapse.archive_bundles WHERE state <> 'listed') moving WHERE ${own}`,
    )) > 0;
  const inFiles = async () =>
    archive?.toFiles
      ? eventually(
          async () =>
            !(await isMoving()) &&
            readFiles(join(lapse.engine.settings.archiveTargets.cold.folder, namespace), archive.table),
          PATIENCE,
        )
      : [];
  const readRows = async () => [...(await readLines(lapse.storeUrl(), namespace, tables)), ...(await inFiles())];

  async function cli(...args: string[]) {
    const { code, stdout, output } = await lapse.cli(...args, "-n", namespace);
    assert.equal(code, 0, `lapse ${args.join(" ")} failed: ${output}`);
    return stdout;
  }

  async function expectRows(contents: Contents, when: string) {
    const [found, expected] = [await readRows(), linesOf(contents)];
    const difference = [
      ...found.filter((line) => !expected.includes(line)).map((line) => `unexpected: ${line}`),
      ...expected.filter((line) => !found.includes(line)).map((line) => `missing: ${line}`),
    ];
    assert.ok(
      difference.length === 0 && found.length === expected.length,
      `Wrong rows ${when}\n${difference.join("\n")}`,
    );
  }

  /** An ending is final, so the wrong one fails at once. */
  async function expectState(expected: string) {
    let status: Record<string, unknown>;
    let state: string;
    await eventually(async () => {
      status = await lapse.condition("ErasureRequest", "dsr", "Complete", undefined, namespace);
      state = String(status.reason);
      return state === expected || ENDINGS.includes(state);
    }, PATIENCE).catch(() => undefined);
    reached(state);
    assert.ok(state === expected, `The request is ${state}, and should be ${expected}\n${JSON.stringify(status)}`);
    return status;
  }

  async function expire() {
    await sql(undo.sql);
    const table = { name: `${namespace}.${undo.table}`, clock: { column: "at" }, maxAge: "90d", undoFor: "1h" };
    await lapse.policy("old", { table, guard: { maxRecords: 1e9, maxPercent: 100 } }, { namespace });
    await eventually(async () => (await lapse.count(table.name)) === story.before[undo.table].length);
  }

  async function moveToArchive() {
    await sql(archive.sql);
    const name = `${namespace}.${archive.table}`;
    const to = archive.toFiles ? { target: "cold", keepFor: "7y" } : { table: `${name}_archive` };
    const table = { name, clock: { column: "at" }, maxAge: "90d", archive: to };
    await lapse.policy("old", { table, guard: { maxRecords: 1e9, maxPercent: 100 } }, { namespace });
    const left = story.before[archive.table].length - archive.rows;
    await eventually(async () => (await lapse.count(name)) === left, PATIENCE);
  }

  async function holdAndExport() {
    await sql(await cli("protect"));
    await lapse.hold("case", { subjects: { people: [hold.subject] } }, { namespace });
    // Other seeds' transactions can put this off for longer than the helper waits.
    await eventually(() => lapse.condition("LegalHold", "case", "Protected", "Protected", namespace), PATIENCE);
    for (const change of hold.changes) await sql(change);
    const out = join(lapse.folder, namespace);
    await cli("hold", "export", "case", "--out", out);
    const exported = readExport(out);
    const missing = hold.markers.filter((marker) => linesWith(exported, marker).length === 0);
    assert.ok(missing.length === 0, `The export lacks ${missing.join(", ")}`);
    const leaked = hold.strangers.filter((marker) => linesWith(exported, marker).length > 0);
    assert.ok(leaked.length === 0, `The export has other people's ${leaked.join(", ")}`);
    for (const change of hold.catchingUp) await sql(change);
  }

  async function checkAccessExport() {
    const out = join(lapse.folder, `${namespace}-access`);
    await cli("export", Object.entries(story.subject)[0].join("="), "--out", out);
    const notes = readExport(out)
      .match(/^.+$/gm)
      .map((line) => JSON.parse(line).row.note);
    assert.deepEqual(notes.sort(), story.notes, "The access export has the wrong rows");
  }

  async function waitForRelease() {
    await expectState("LegalObligation");
    const found = await readRows();
    const lost = linesOf(hold.rows).filter((line) => !found.includes(line));
    assert.ok(lost.length === 0, `The erasure took held rows\n${lost.join("\n")}`);
    await lapse.release("case", namespace);
  }

  /** The dump comes first, so that issuing the certificate cannot tidy anything away. */
  async function checkWhatIsLeft() {
    const dumped = [await dump([lapse.storeUrl(), lapse.keysUrl]), ...(await inFiles())].join("\n");
    const { state, places } = JSON.parse(await cli("erasure", "certificate", "dsr"));
    assert.equal(state, "complete", `The certificate says ${state}`);
    for (const [name, { length }] of Object.entries(story.left)) {
      const own = places.filter(({ table }) => table?.replace(/_archive$/, "") === `${namespace}.${name}`);
      assert.ok(own.length > 0, `The certificate does not list ${name}`);
      const counted = own.reduce(
        (sum, { spared = 0, shared = 0, later = 0, kept }) => sum + spared + shared + later + kept,
        0,
      );
      assert.ok(
        counted === length,
        `The certificate counts ${counted} rows left in ${name}, not ${length}\n${JSON.stringify(own)}`,
      );
    }
    checkDump(story, dumped);
  }

  await sql(`CREATE SCHEMA ${namespace}; ${story.sql.join("\n")}`);
  await lapse.map(unmapped?.map ?? story.map, { namespace });
  if (undo) await expire();
  if (hold) await holdAndExport();
  if (hold && !hold.stopsErasure) await lapse.release("case", namespace);
  if (archive) await moveToArchive();
  await expectRows(story.before, "before the erasure");
  if (!unmapped && story.state === "Complete") await checkAccessExport();

  await lapse.erase("dsr", [story.subject], { namespace, reason: story.erasesNothing ? "NoPolicy" : "InEffect" });
  if (story.erasesNothing) return reached("NoPolicy");
  if (hold?.stopsErasure) await waitForRelease();
  if (unmapped) {
    assert.deepEqual((await expectState("Unmapped")).unmapped, [unmapped.table]);
    await lapse.map(story.map, { namespace });
  }
  await expectState(story.state);
  await expectRows(story.after, "after the erasure");
  if (story.state === "Complete") await checkWhatIsLeft();
}
