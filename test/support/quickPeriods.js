// Loaded before a Pod's program, so that tests need not wait out the operator's longer periods.
import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";

const file = join(realpathSync(process.argv[1]), "../../dist/operator/runtime/periods.js");
// The last release has none.
if (existsSync(file)) {
  const quick = {
    list: 2000,
    retryStatus: 500,
    status: 300,
    survey: 1500,
    erasures: 600,
    keyring: 1500,
    checkpoint: 1500,
  };
  Object.assign((await import(`file://${file}`)).PERIODS, quick, { lease: 9000, leaseRenewal: 500 });
}
