import { execSync } from "node:child_process";
import { existsSync } from "node:fs";

// For a global install from git, npm passes --global on to the step that should fetch the build's own dependencies.
if (!existsSync("node_modules/typescript"))
  execSync("npm ci --global=false --include=dev --ignore-scripts", { stdio: "inherit" });
execSync("npm run build", { stdio: "inherit" });
