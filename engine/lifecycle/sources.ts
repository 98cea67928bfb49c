import type { SourceName } from "../rules/policy.ts";
import { externalSource } from "./external/source.ts";
import { messageSource } from "./messages/source.ts";
import type { Source } from "./source.ts";
import { tableSource } from "./table/source.ts";

/** A store may also know a source from a newer release. It is not here, and so is left alone. */
export const SOURCE_BY_NAME: Partial<Record<SourceName, Source>> = {
  messages: messageSource,
  external: externalSource,
  table: tableSource,
};
