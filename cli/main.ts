import { causeOf } from "../engine/runtime/log.ts";
import { printable } from "./output.ts";
import { program } from "./program.ts";

try {
  await program.parseAsync();
} catch (error) {
  console.error(causeOf(error).split("\n").map(printable).join("\n"));
  // Loops and sockets that the failure left behind would keep the process alive.
  process.exit(1);
}
