import { execFileSync } from "node:child_process";
import { chownSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { openPostgres } from "../../engine/store/postgres.ts";
import { startPostgres, UNPRIVILEGED } from "../support/postgres.ts";
import { scratchFolder } from "../support/processes.ts";

function certificateFor(names: string) {
  const folder = scratchFolder("tls");
  if (UNPRIVILEGED.uid) chownSync(folder, UNPRIVILEGED.uid, UNPRIVILEGED.gid);
  const request = `req -x509 -newkey ed25519 -nodes -subj /CN=postgres -addext subjectAltName=${names} -keyout key.pem -out certificate.pem`;
  execFileSync("openssl", request.split(" "), { ...UNPRIVILEGED, cwd: folder, stdio: "pipe" });
  return { ssl: "on", ssl_cert_file: join(folder, "certificate.pem"), ssl_key_file: join(folder, "key.pem") };
}

test("with a CA, a connection is encrypted and verified whatever the URL says", async () => {
  const own = certificateFor("DNS:localhost,IP:127.0.0.1");
  const server = await startPostgres({ settings: own });
  onTestFinished(server.stop);
  const isEncrypted = (caFile: string) => {
    const database = openPostgres({ url: `${server.url}?sslmode=disable`, caFile, poolSize: 2 });
    return database.query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").finally(database.close);
  };
  expect(await isEncrypted(own.ssl_cert_file)).toEqual([{ ssl: true }]);
  await expect(isEncrypted(certificateFor("IP:127.0.0.1").ssl_cert_file)).rejects.toThrow(/certificate/);
});
