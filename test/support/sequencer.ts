import { BaseSequencer, type TestSpecification } from "vitest/node";

/**
 * The first of these runs while the image is built. Those that install the chart have another file between them, which
 * runs while their namespaces go.
 */
const CLUSTER_ORDER = ["manifests", "expiry", "placing", "duties", "client", "faults"];

/** Puts those files in that order, after all others in the usual one. */
export class Sequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const placeOf = ({ moduleId }: TestSpecification) =>
      CLUSTER_ORDER.findIndex((name) => moduleId.endsWith(`/kubernetes/${name}.test.ts`));
    return (await super.sort(files)).sort((one, other) => placeOf(one) - placeOf(other));
  }
}
