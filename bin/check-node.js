// Plain JavaScript with no imports, so that it still runs on the Node versions it turns away.
const [major, minor] = process.versions.node.split(".").map(Number);
if (major < 22 || (major === 22 && minor < 19)) {
  console.error(`lapse needs Node 22.19 or later, and this is Node ${process.versions.node}.`);
  process.exit(1);
}
