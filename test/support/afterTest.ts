import { AsyncLocalStorage } from "node:async_hooks";

const steps = new AsyncLocalStorage<(() => unknown)[]>();

/** Has a step run when the calling test ends. Unlike `onTestFinished`, it knows which of several concurrent tests that is. */
export function afterTest(step: () => unknown) {
  steps.getStore()?.push(step);
}

export async function withStepsAfter(runTest: () => Promise<void>) {
  const own = [];
  await steps.run(own, runTest);
  for (const step of own) await step();
}
