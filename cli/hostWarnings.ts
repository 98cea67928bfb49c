import { hostProblems } from "../engine/db/guest.ts";
import type { Installation } from "../engine/db/installation.ts";

/** Says on standard error what Lapse's tables break, or would. True if Lapse would refuse to install. */
export async function warnOfHosts(installation: Installation, role?: string): Promise<boolean> {
  const problems = await hostProblems(installation, role);
  for (const { database, isInstalled, message } of problems)
    console.error(`${isInstalled ? "Problem in" : "Lapse would refuse to install in"} ${database}: ${message}`);
  return problems.some(({ isInstalled }) => !isInstalled);
}
