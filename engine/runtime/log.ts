import pg from "pg";
import { type DestinationStream, destination, type Logger, pino } from "pino";

export type { Logger };

// Other classes of Postgres error, and any that a trigger raises, can quote a row's values.
const QUOTES_NO_DATA = /^(08|0A|25|28|3D|3F|40|42|53|54|55|57|58)/;

/** An error's cause, in words that hold no content and no id. */
export function causeOf(error: unknown): string {
  if (error instanceof AggregateError) return causeOf(error.errors[0]);
  if (!(error instanceof Error)) return "an unknown error";
  if (!(error instanceof pg.DatabaseError)) return error.message;
  const raisedByTrigger = error.routine === "exec_stmt_raise";
  return QUOTES_NO_DATA.test(error.code ?? "") && !raisedByTrigger ? error.message : `Postgres error ${error.code}`;
}

/** JSON lines on stderr, which leaves stdout to a command's answer. */
export function createLog(level: string, stream: DestinationStream = destination({ dest: 2, sync: true })): Logger {
  return pino(
    {
      level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { err: causeOf },
      // pino would otherwise copy an error's own message into an entry that has none.
      hooks: {
        logMethod(args, method) {
          method.apply(this, args.length === 1 && typeof args[0] === "object" ? [args[0] as object, "failed"] : args);
        },
      },
    },
    stream,
  );
}
