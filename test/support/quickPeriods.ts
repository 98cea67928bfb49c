// So that tests need not wait out the longer periods. Benchmarks, and most of the processes that tests start, keep the defaults.

import { DUTIES, PERIODS } from "../../engine/runtime/periods.ts";

const QUICK_PERIODS = {
  watch: 4000,
  recheck: 5000,
  retryStatus: 500,
  confirm: 350,
  measure: 1000,
  status: 300,
  survey: 1500,
  erasures: 600,
  protect: 600,
  keyring: 1500,
  checkpoint: 1500,
  lease: 9000,
  leaseRenewal: 500,
  wake: 1000,
  search: 500,
};

/** On a busy machine one slow count would put the next off for long. */
const QUICK_DUTIES = { measure: 0.25, recheck: 0.1, wake: 0.25, rescan: 0.25, search: 0.25 };

export function quicken() {
  Object.assign(PERIODS, QUICK_PERIODS);
  Object.assign(DUTIES, QUICK_DUTIES);
}

/** Node's flags that give the built `program` both. The code is in a URL, since a Pod's user may not be able to read the checkout. */
export function quickFlags(program: string) {
  const code = `import { PERIODS, DUTIES } from "${new URL("../dist/engine/runtime/periods.js", `file://${program}`)}";
    Object.assign(PERIODS, ${JSON.stringify({ ...QUICK_PERIODS, list: 2000 })});
    Object.assign(DUTIES, ${JSON.stringify(QUICK_DUTIES)});`;
  return ["--import", `data:text/javascript,${encodeURIComponent(code)}`];
}
