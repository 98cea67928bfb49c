#!/usr/bin/env node
import "./check-node.js";

// These can be set only at start.
const SMALL_HEAP = [
  // Left alone, V8 sizes its heap by the machine's memory. A worker or an export needs only a few batches' worth.
  "--min-semi-space-size=16",
  "--max-semi-space-size=16",
  "--heap-growing-percent=50",
  // A batch's records outlive one collection, from which V8 would conclude that they belong in the old generation.
  "--no-allocation-site-pretenuring",
  "--no-parallel-scavenge",
];
if (/^(worker|run|(hold )?export)( |$)/.test(process.argv.slice(2, 4).join(" ")) && process.execArgv.length === 0) {
  // Node 22 passes on no environment unless it is given one.
  process.execve?.(process.execPath, [process.execPath, ...SMALL_HEAP, ...process.argv.slice(1)], process.env);
}

// Loaded late: a static import would be parsed, and fail, before the version check ran.
import("../dist/cli/main.js");
