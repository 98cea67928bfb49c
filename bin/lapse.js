#!/usr/bin/env node
import "./check-node.js";

// Loaded late: a static import would be parsed, and fail, before the version check ran.
import("../dist/cli/main.js");
