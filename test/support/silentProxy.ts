import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { freePort } from "./processes.ts";

/** A TCP proxy whose connections can go silent without closing, as behind a load balancer that has forgotten them. */
export async function startSilentProxy(targetPort: number) {
  const sockets = new Set<Socket>();
  let cutOff = false;
  const track = (socket: Socket) => {
    sockets.add(socket);
    return socket.on("error", () => {}).on("close", () => sockets.delete(socket));
  };
  const server = createServer((client) => {
    track(client);
    if (cutOff) return;
    const upstream = track(connect(targetPort, "127.0.0.1")).on("error", () => client.destroy());
    client.pipe(upstream).pipe(client);
  });
  const port = await freePort();
  await once(server.listen(port, "127.0.0.1"), "listening");
  const silence = () => {
    for (const socket of sockets) socket.unpipe();
  };
  return {
    port,
    openSockets: () => sockets.size,
    /** Silences the connections that are open now. */
    silence,
    /** Silences those to come as well, until `mend`. */
    cutOff() {
      cutOff = true;
      silence();
    },
    mend() {
      cutOff = false;
    },
    stop() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
