import { ACCOUNT } from "../engine/rules/people.ts";
import { Refusal } from "../engine/rules/refusal.ts";

export const SUBJECT_HELP = "people of the DataMap, such as customer=2 or email=anna@example.com, or plain accounts";

/** Subjects as a command takes them, as a spec has them. */
export function subjectsFrom(written: readonly string[]): { accounts: string[]; people: Record<string, string>[] } {
  const subjects = { accounts: [] as string[], people: [] as Record<string, string>[] };
  for (const text of written.map((each) => each.trim())) {
    const [, name, value = text] = /^([A-Za-z][\w-]*)\s*=\s*(.*)$/s.exec(text) ?? [];
    if (value === "")
      throw new Refusal(
        "invalid",
        `The subject "${text}" has no value. Write one as customer=2. For an account with = in it, write account=VALUE.`,
      );
    if (name === undefined || name.toLowerCase() === ACCOUNT) subjects.accounts.push(value);
    else subjects.people.push({ [name.toLowerCase()]: value });
  }
  return subjects;
}
