import { hash } from "node:crypto";

/** Random choices that follow from a seed. Each user names its own stream, so that timing does not reshuffle them. */
export function dice(seed: number, stream: string) {
  let thrown = 0;
  const share = () => hash("sha256", `${seed} ${stream} ${thrown++}`, "buffer").readUInt32BE() / 2 ** 32;
  const between = (least: number, most: number) => least + Math.floor(share() * (most - least + 1));
  return {
    share,
    between,
    chance: (of: number) => share() < of,
    pick: <T>(items: readonly T[]) => items[between(0, items.length - 1)],
    shuffled: <T>(items: readonly T[]) =>
      items
        .map((item) => ({ item, rank: share() }))
        .sort((first, second) => first.rank - second.rank)
        .map(({ item }) => item),
  };
}

export type Dice = ReturnType<typeof dice>;
