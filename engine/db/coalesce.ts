interface Line<Call, Result> {
  running: number;
  waiting: ({ call: Call } & PromiseWithResolvers<Result>)[];
}

/**
 * Lets calls that arrive while the database is busy share a statement: when a deadline wakes thousands of devices,
 * planning and committing cost more than the work. A call is never answered by a statement that began before it.
 * `run` gives one result for each call, in order.
 */
export function coalesce<Target extends object, Call, Result>(
  run: (target: Target, calls: Call[]) => Promise<Result[]>,
  { runsAtOnce = 3, callsPerRun = 200 } = {},
): (target: Target, call: Call) => Promise<Result> {
  const lines = new WeakMap<Target, Line<Call, Result>>();

  async function serve(target: Target, line: Line<Call, Result>): Promise<void> {
    line.running++;
    while (line.waiting.length > 0) {
      const served = line.waiting.splice(0, callsPerRun);
      const calls = served.map(({ call }) => call);
      try {
        const results = await run(target, calls);
        for (const [index, { resolve }] of served.entries()) resolve(results[index] as Result);
      } catch (error) {
        // The calls still waiting fail too. Otherwise each would wait for its own time-out while the store is down.
        for (const { reject } of [...served, ...line.waiting.splice(0)]) reject(error);
      }
    }
    line.running--;
  }

  return (target, call) => {
    const line = lines.get(target) ?? { running: 0, waiting: [] };
    lines.set(target, line);
    const answer = Promise.withResolvers<Result>();
    line.waiting.push({ call, ...answer });
    if (line.running < runsAtOnce) void serve(target, line);
    return answer.promise;
  };
}
