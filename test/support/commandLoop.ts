// Runs the CLI's main module again for each message, in one process. A command that exits ends the process, as it would its own.
process.on("message", async ({ args, cwd, env, endMark }) => {
  process.chdir(cwd);
  for (const name of Object.keys(process.env)) delete process.env[name];
  Object.assign(process.env, env);
  process.argv.splice(2, Infinity, ...args);
  await import(`../../cli/main.ts?${endMark}`);
  for (const stream of [process.stdout, process.stderr]) stream.write(`${endMark}${process.exitCode ?? 0}\n`);
  process.exitCode = undefined;
});
