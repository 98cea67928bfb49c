import { once } from "node:events";
import { createServer } from "node:http";
import type { TestProject } from "vitest/node";
import { startControlPlane } from "./controlPlane.ts";
import { layOutImage } from "./image.ts";
import type { ApiAddress } from "./kubeClients.ts";
import { freePort } from "./processes.ts";

declare module "vitest" {
  interface ProvidedContext {
    apiServer: ApiAddress;
    /** A request here crashes the API server, and is answered when it is back. */
    restartUrl: string;
    /** A request here is answered with the image, once that is built. */
    imageUrl: string;
  }
}

/** One control plane and one image for the run. The test files take turns with them. */
export default async function setup(project: TestProject) {
  const built = Promise.allSettled([layOutImage()]).then(([outcome]) => outcome);
  const plane = await startControlPlane({ controllerManager: true });
  const server = createServer(async ({ url }, response) => {
    if (url === "/restart") return response.end(await plane.halt().then(plane.boot));
    const outcome = await built;
    if (outcome.status === "fulfilled") response.end(JSON.stringify(outcome.value.image));
    else response.writeHead(500).end(String(outcome.reason));
  });
  const port = await freePort();
  await once(server.listen(port, "127.0.0.1"), "listening");
  project.provide("apiServer", plane.address);
  project.provide("restartUrl", `http://127.0.0.1:${port}/restart`);
  project.provide("imageUrl", `http://127.0.0.1:${port}/image`);
  return async () => {
    server.close();
    await plane.stop();
    const outcome = await built;
    if (outcome.status === "fulfilled") outcome.value.remove();
  };
}
