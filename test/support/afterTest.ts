import { AsyncLocalStorage } from "node:async_hooks";
import type { TestContext } from "vitest";

const current = new AsyncLocalStorage<TestContext>();

/** Has a step run when the calling test ends. Unlike `onTestFinished`, it knows which of several concurrent tests that is. */
export function afterTest(step: () => unknown) {
  current.getStore()?.onTestFinished(async () => void (await step()));
}

export function asCurrentTest(runTest: () => Promise<void>, context: TestContext) {
  return current.run(context, runTest);
}
