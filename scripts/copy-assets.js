import { cpSync } from "node:fs";

// tsc emits code only.
cpSync("engine/store/migrations", "dist/engine/store/migrations", { recursive: true });
