import { once } from "node:events";
import { join } from "node:path";
import { startControlPlane } from "../test/support/controlPlane.ts";
import { prepareInstallation, TENANT } from "../test/support/installation.ts";
import { startPostgres } from "../test/support/postgres.ts";
import { ROOT } from "../test/support/processes.ts";

const interrupted = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
console.error("Starting Postgres and a control plane on 127.0.0.1, then installing the chart.");
const postgres = await startPostgres();
try {
  const plane = await startControlPlane({ controllerManager: true });
  const lapse = await prepareInstallation(plane, postgres.url, {}, { default: { program: join(ROOT, "cli/main.ts") } });
  try {
    await lapse.deploy();
    console.log(`export KUBECONFIG=${lapse.plane.kubeconfig}`);
    console.log(`export LAPSE_URL=${lapse.runner.apiUrl}`);
    console.log(`export LAPSE_TOKEN=${await lapse.token("alice", true)}`);
    console.error(
      `\nPaste those into another shell, and try: kubectl apply -f examples/ && kubectl -n ${TENANT} get rp`,
    );
    console.error("Ctrl-C ends the cluster and removes its data.");
    await interrupted;
  } finally {
    await lapse.stop();
    await plane.stop();
  }
} finally {
  await postgres.stop();
}
