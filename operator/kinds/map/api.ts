import { z } from "zod";
import { type DataMapSpec, dataMapSpec } from "../../../engine/rules/dataMap.ts";
import { statusSchema } from "../../../engine/rules/status.ts";
import { conditionPath, type KindApi } from "../../runtime/api.ts";

const status = statusSchema(
  "Ready: its store has this generation, and it fits the tables. Complete: no table that looks personal is left out.",
  {
    maps: z.string().describe("What is in force, in words."),
    unmapped: z
      .array(z.string())
      .describe("Tables that look personal, and that nothing covers. They keep every erasure open. At most 50."),
    warnings: z.array(z.string()).describe("What will make an erasure slow, or block it."),
  },
);

export type MapStatus = z.output<typeof status>;

export const mapApi: KindApi<DataMapSpec, MapStatus> = {
  name: "DataMap",
  plural: "datamaps",
  shortName: "dmap",
  description: "Says where each person's rows are, so that holds, erasures and exports reach them all.",
  spec: dataMapSpec,
  status,
  columns: [
    ["Ready", "string", conditionPath("Ready")],
    ["Reason", "string", conditionPath("Ready", "reason")],
    ["Complete", "string", conditionPath("Complete")],
    ["Maps", "string", ".status.maps", "wide"],
  ],
  writtenBy: "policy-author",
  isOptional: true,
};
