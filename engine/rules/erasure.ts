import { z } from "zod";
import { peopleList, person, reason, subjectList } from "./hold.ts";

const NEEDS_SUBJECT = "needs a person or an account";

export const erasureSpec = z
  .strictObject({
    reference: reason.describe("Your name for the request, such as a ticket's number. It goes on the certificate."),
    requestedBy: person.describe("Who filed the request.").optional(),
    subjects: z
      .strictObject({
        accounts: subjectList.unwrap().max(1000).describe("The accounts to erase.").default([]),
        people: peopleList.describe('People of the DataMap, each as { customer: "2" } or { email: anna@example.com }.'),
      })
      .refine(({ accounts, people }) => accounts.length + people.length > 0, `${NEEDS_SUBJECT}.`)
      .meta({
        description: "Whose records to erase. They cannot be changed later.",
        "x-kubernetes-validations": [
          {
            rule: "(has(self.accounts) && size(self.accounts) > 0) || (has(self.people) && size(self.people) > 0)",
            message: NEEDS_SUBJECT,
          },
        ],
      }),
    dryRun: z.boolean().describe("Counts in status what would go, and erases nothing.").default(false),
    withdraw: z
      .strictObject({ reason: reason.describe("Why the request is withdrawn.") })
      .describe("Ends the request for good, before it is complete. What has gone stays gone.")
      .optional(),
  })
  .meta({
    description: "Whom to erase.",
    "x-kubernetes-validations": [
      {
        rule: "!has(oldSelf.withdraw) || has(self.withdraw)",
        message: "a withdrawal is final: create another request",
      },
    ],
  });

export type ErasureSpec = z.output<typeof erasureSpec>;

/** A request that has taken effect in a store, and is not complete. */
export interface Erasure {
  id: number;
  /** With their pins. */
  accounts: readonly string[];
  effectiveAt: number;
  /** The policies that had opted in by then. */
  policyIds: readonly number[];
}

export const NO_ERASURES: readonly Erasure[] = [];

/** A namespace's open erasures by account. One that a minimum keeps waiting stays open for years, so there may be many. */
export class ErasureIndex {
  readonly erasures: readonly Erasure[];
  readonly #byAccount = new Map<string, Erasure[]>();

  constructor(erasures: readonly Erasure[]) {
    this.erasures = erasures;
    for (const erasure of erasures)
      for (const account of erasure.accounts)
        this.#byAccount.set(account, [...(this.#byAccount.get(account) ?? []), erasure]);
  }

  /** Those that name one of the accounts and reach the policy, or any, each once. */
  naming(policyId: number | undefined, accounts: readonly string[]): readonly Erasure[] {
    if (this.erasures.length === 0) return NO_ERASURES;
    const named = new Set(accounts.flatMap((account) => this.#byAccount.get(account) ?? []));
    return [...named].filter(({ policyIds }) => policyId === undefined || policyIds.includes(policyId));
  }

  accountsIn(policyId: number | undefined): string[] {
    return this.erasures.flatMap(({ policyIds, accounts }) =>
      policyId === undefined || policyIds.includes(policyId) ? accounts : [],
    );
  }
}
