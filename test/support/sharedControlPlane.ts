import { once } from "node:events";
import { createServer } from "node:http";
import type { TestProject } from "vitest/node";
import { startControlPlane } from "./controlPlane.ts";
import { type Image, layOutImage } from "./image.ts";
import type { ApiAddress } from "./kubeClients.ts";
import { freePort } from "./processes.ts";

declare module "vitest" {
  interface ProvidedContext {
    apiServer: ApiAddress;
    /** A request here crashes the API server, and is answered when it is back. */
    restartUrl: string;
    image: Image;
  }
}

/** One control plane and one image for the run. The test files take turns with them. */
export default async function setup(project: TestProject) {
  const [plane, { image, remove }] = await Promise.all([startControlPlane({ controllerManager: true }), layOutImage()]);
  const restarter = createServer(async (_request, response) => {
    await plane.halt();
    await plane.boot();
    response.end();
  });
  const port = await freePort();
  await once(restarter.listen(port, "127.0.0.1"), "listening");
  project.provide("apiServer", plane.address);
  project.provide("restartUrl", `http://127.0.0.1:${port}`);
  project.provide("image", image);
  return async () => {
    restarter.close();
    await plane.stop();
    remove();
  };
}
