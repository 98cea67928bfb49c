// A person is carried through the rules as one more account, so that one verdict matches both. These spell such accounts,
// with marks that no account which someone could type begins with.

import { z } from "zod";

const NAMED = "\u0002";
const FOUND = "\u0003";
/** Marks a row that has been found, by its table and its key. */
export const PIN = "\u0001";

/** The identifier that `subjects.accounts`, messages and external ids use. */
export const ACCOUNT = "account";

/** A kind of person, or an identifier. */
export const personName = z
  .string()
  .max(63)
  .regex(/^[A-Za-z][\w-]*$/, "must be a letter, and then letters, digits, - and _.");

/** Such a value is one person's in any letter case, and whatever column it is in. */
export function isAddressOrUuid(value: string): boolean {
  return /^([^@\s]+@[^@\s]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$/i.test(value);
}

export interface PersonSubject {
  /** An identifier, or a kind of person, whose value is then a key. */
  identifier: string;
  value: string;
  /** Nobody named it: it was read from a person's row. */
  isFound?: boolean;
}

export function asAccount({ identifier, value, isFound }: PersonSubject): string {
  const name = identifier.toLowerCase();
  return name === ACCOUNT ? value : `${isFound ? FOUND : NAMED}${name}=${value}`;
}

/** Undefined for a plain account, and for a pin. */
export function personIn(account: string): PersonSubject | undefined {
  if (account[0] !== NAMED && account[0] !== FOUND) return undefined;
  const at = account.indexOf("=");
  return { identifier: account.slice(1, at), value: account.slice(at + 1), isFound: account[0] === FOUND };
}

export function pinOf(table: string, key = ""): string {
  return `${PIN}${table}${PIN}${key}`;
}

/** As a command takes it, such as `customer=2`. */
export function accountInWords(account: string): string {
  return account[0] === PIN ? account.slice(1).replace(PIN, "=") : personIn(account) ? account.slice(1) : account;
}

/** The accounts and the people that a spec names, as one list. */
export function accountsOf(subjects: {
  accounts: readonly string[];
  people: readonly Record<string, string>[];
}): string[] {
  const people = subjects.people.flatMap(Object.entries<string>);
  return [...subjects.accounts, ...people.map(([identifier, value]) => asAccount({ identifier, value }))];
}

/** Whether these accounts mean the same people in every schema. Each tenant may have a customer 7 of its own. */
export function areUniversal(accounts: readonly string[]): boolean {
  return accounts.every((account) => account[0] === PIN || isAddressOrUuid(personIn(account)?.value ?? account));
}
