#!/usr/bin/env node
import "./check-node.js";

// Left alone, V8 sizes its heap by the machine's memory. A worker needs only a few batches' worth, and these can be set only at start.
const WORKER_FLAGS = ["--max-semi-space-size=16", "--heap-growing-percent=50"];
if (process.argv[2] === "worker" && process.execArgv.length === 0) {
  process.execve?.(process.execPath, [process.execPath, ...WORKER_FLAGS, ...process.argv.slice(1)]);
}

// Loaded late: a static import would be parsed, and fail, before the version check ran.
import("../dist/cli/main.js");
