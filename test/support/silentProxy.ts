import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { freePort } from "./processes.ts";

/** A TCP proxy whose connections can go silent without closing, as behind a load balancer that has forgotten them. */
export async function startSilentProxy(targetPort: number) {
  const sockets = new Set<Socket>();
  const silenced = new WeakSet<Socket>();
  let target = targetPort;
  let newcomers: "pass" | "hang" | "refuse" = "pass";
  const track = (socket: Socket) => {
    sockets.add(socket);
    return socket.on("error", () => {}).on("close", () => sockets.delete(socket));
  };
  const server = createServer({ noDelay: true }, (client) => {
    track(client);
    if (newcomers === "refuse") client.destroy();
    if (newcomers !== "pass") return;
    const upstream = track(connect({ port: target, host: "127.0.0.1", noDelay: true }));
    client.on("error", () => silenced.has(client) || upstream.destroy());
    upstream.on("error", () => silenced.has(upstream) || client.destroy());
    client.pipe(upstream).pipe(client);
  });
  const port = await freePort();
  await once(server.listen(port, "127.0.0.1"), "listening");
  const silence = () => {
    for (const socket of sockets) silenced.add(socket.unpipe());
  };
  const closeAll = () => {
    for (const socket of sockets) socket.destroy();
  };
  return {
    port,
    openSockets: () => sockets.size,
    /** Silences the connections that are open now. */
    silence,
    /** Silences those to come as well, until `mend`. */
    cutOff() {
      newcomers = "hang";
      silence();
    },
    /** Closes the connections that are open now and those to come, until `mend`. */
    refuse() {
      newcomers = "refuse";
      closeAll();
    },
    /** Lets new connections through, to another port if one is given. */
    mend(newTarget = target) {
      newcomers = "pass";
      target = newTarget;
    },
    stop() {
      server.close();
      closeAll();
    },
  };
}
