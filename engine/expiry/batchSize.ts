export const FIRST_BATCH = 250;
const LARGEST_BATCH = 4000;
/** A batch holds row locks and the fence, so its size is steered towards this duration. */
const BATCH_MILLISECONDS = 200;
/**
 * A small batch may take this long. Its time is mostly round trips and the commit, which a smaller one would pay too:
 * steering on would leave a distant or busy database with one record a batch. It is less than a rule's writer waits.
 */
const SMALL_BATCH_MILLISECONDS = 1500;

/** The size of a policy's next batch. Only a batch that had more to do says anything about a larger one. */
export function nextBatchSize(size: number, took: number, hadMore: boolean): number {
  const steeredTo = (target: number): number =>
    Math.ceil(size * Math.min(hadMore ? 2 : 1, Math.max(0.25, target / took)));
  return Math.max(
    Math.min(LARGEST_BATCH, steeredTo(BATCH_MILLISECONDS)),
    Math.min(FIRST_BATCH, steeredTo(SMALL_BATCH_MILLISECONDS)),
  );
}
