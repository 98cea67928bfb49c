import { mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { CoreV1Api, V1Pod } from "@kubernetes/client-node";
import type { ApiProxy } from "./apiProxy.ts";
import type { Image } from "./image.ts";
import type { KubeClients } from "./kubeClients.ts";
import { podVolumes, type Sources } from "./podVolumes.ts";
import { freePort, type Started, start } from "./processes.ts";
import { quickFlags } from "./quickPeriods.ts";

export interface PodHost {
  plane: KubeClients;
  proxy: ApiProxy;
  images: Record<string, Image>;
  core: CoreV1Api;
  sources: Sources;
  folder: string;
}

/** One Pod's container as a local process, on 127.0.0.1 and free ports. */
export class LocalPod {
  readonly name: string;
  readonly labels: Record<string, string>;
  /** The local port for each of the container's, by name. */
  readonly ports: Record<string, number> = {};
  readonly runs: Started[] = [];
  ready = false;
  ended = false;
  #pod: V1Pod;
  #host: PodHost;
  #folder: string;
  #env: Record<string, string> = {};
  #volumes: ReturnType<typeof podVolumes>;
  #deleted = Promise.withResolvers<void>();
  #deleting = false;

  constructor(pod: V1Pod, host: PodHost) {
    this.name = pod.metadata.name;
    this.labels = pod.metadata.labels ?? {};
    this.#pod = pod;
    this.#host = host;
    this.#folder = join(host.folder, this.name);
    this.#volumes = podVolumes(pod, host.sources, this.#folder);
  }

  get hasToken() {
    return this.#volumes.hasToken;
  }

  log() {
    return this.runs.map((run) => run.output()).join("");
  }

  /** Runs a command with the container's variables and files, as `kubectl exec` does. */
  exec([program, ...args]: string[]): Started {
    const { images } = this.#host;
    const image = images[this.#pod.spec.containers[0].image.split(":").at(-1)] ?? images.default;
    const options = { env: this.#env, cwd: this.#folder, ...image.user };
    if (program !== "lapse") return start(program, args, options);
    // The last release runs from its source, and has no periods to shorten.
    const isQuick = process.env.VITEST && args[0] === "operator" && image === images.default;
    return start(process.execPath, [...(isQuick ? quickFlags(image.program) : []), image.program, ...args], options);
  }

  markDeleted() {
    this.#deleting = true;
    this.#deleted.resolve();
  }

  /** Lives the Pod's life: binds it, runs and restarts its command, reports its status, and ends it when deleted. */
  async run() {
    const { core } = this.#host;
    const place = { name: this.name, namespace: this.#pod.metadata.namespace };
    // Only a Pod that is bound to a node is deleted gracefully.
    await core.createNamespacedPodBinding({ ...place, body: { metadata: place, target: { name: "local" } } });
    let code: number | null = null;
    while (!this.#deleting && (this.runs.length === 0 || this.#pod.spec.restartPolicy === "Always")) {
      if (await this.#prepare().catch(() => false)) code = await this.#runOnce();
      await sleep(200);
    }
    this.ended = true;
    await this.#report(code === 0 ? "Succeeded" : "Failed");
    await this.#deleted.promise;
    await core.deleteNamespacedPod({ ...place, gracePeriodSeconds: 0 });
  }

  async #prepare() {
    const { metadata, spec } = this.#pod;
    const [container] = spec.containers;
    mkdirSync(this.#folder, { recursive: true });
    this.#volumes.sync();
    const env = new Map((container.env ?? []).map((variable) => [variable.name, this.#volumes.valueOf(variable)]));
    for (const { name, containerPort } of container.ports ?? []) {
      this.ports[name] = await freePort();
      for (const [key, value] of env) if (value === String(containerPort)) env.set(key, String(this.ports[name]));
    }
    if (this.hasToken) {
      const account = { name: spec.serviceAccountName, namespace: metadata.namespace };
      const body = { spec: { audiences: [], expirationSeconds: 7 * 86_400 } };
      const { status } = await this.#host.core.createNamespacedServiceAccountToken({ ...account, body });
      const access = { token: status.token, port: this.#host.proxy.port };
      env.set("KUBECONFIG", this.#host.plane.kubeconfigFor(access, this.#folder));
    }
    this.#env = {
      ...Object.fromEntries(env),
      LAPSE_HOST: "127.0.0.1",
      PATH: process.env.PATH,
      HOME: this.#folder,
      // Where a user other than the checkout's can write it.
      NODE_COMPILE_CACHE: join(tmpdir(), "lapse-compiled"),
      AWS_EC2_METADATA_DISABLED: "true",
    };
    return true;
  }

  async #runOnce() {
    const [container] = this.#pod.spec.containers;
    const running = this.exec(container.command);
    this.runs.push(running);
    await this.#report("Running");
    const isRunning = () => running.child.exitCode === null && running.child.signalCode === null;
    while (isRunning() && !this.#deleting) {
      this.#volumes.sync();
      await this.#setReady(await this.#probe());
      await Promise.race([sleep(this.ready ? 1000 : 200), running.exited, this.#deleted.promise]);
    }
    await this.#setReady(false);
    if (isRunning()) await sleep(1000 * (container.lifecycle?.preStop?.sleep?.seconds ?? 0));
    const killer = setTimeout(() => running.child.kill("SIGKILL"), 1000 * this.#pod.spec.terminationGracePeriodSeconds);
    await running.stop();
    clearTimeout(killer);
    return running.exited;
  }

  async #probe() {
    const probe = this.#pod.spec.containers[0].readinessProbe?.httpGet;
    if (!probe) return true;
    const url = `http://127.0.0.1:${this.ports[probe.port]}${probe.path}`;
    const answer = await fetch(url, { method: "HEAD", signal: AbortSignal.timeout(15_000) }).catch(() => undefined);
    return answer?.ok ?? false;
  }

  async #setReady(ready: boolean) {
    if (ready === this.ready) return;
    this.ready = ready;
    await this.#report("Running");
  }

  #report(phase: string) {
    const conditions = [{ type: "Ready", status: this.ready ? "True" : "False", lastTransitionTime: new Date() }];
    const { name, image } = this.#pod.spec.containers[0];
    const restartCount = Math.max(0, this.runs.length - 1);
    const state = phase === "Running" ? { running: {} } : { terminated: { exitCode: phase === "Succeeded" ? 0 : 1 } };
    const containerStatuses = [{ name, image, imageID: "", ready: this.ready, restartCount, state }];
    const body = Object.entries({ phase, conditions, containerStatuses }).map(([key, value]) => ({
      op: "add",
      path: `/status/${key}`,
      value,
    }));
    return this.#host.core.patchNamespacedPodStatus({ name: this.name, namespace: this.#pod.metadata.namespace, body });
  }
}
