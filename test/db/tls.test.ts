import { execFile } from "node:child_process";
import { chmodSync, copyFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, expect, inject, onTestFinished, test, vi } from "vitest";
import { openPostgres } from "../../engine/db/postgres.sql.ts";
import { selfSignedCertificate } from "../support/certificates.ts";
import { query, startPostgres } from "../support/postgres.ts";
import { scratchFolder } from "../support/processes.ts";

const IS_ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
const folder = scratchFolder("tls");
// As at Cloud SQL, the certificate does not name the address that clients use, unless they call it localhost.
const own = selfSignedCertificate("DNS:localhost");
const stranger = selfSignedCertificate("DNS:localhost,IP:127.0.0.1", "stranger");
const holder = selfSignedCertificate("DNS:unused", "holder");
const rules = [
  "host all postgres all trust",
  "hostssl all tls_only all trust",
  "hostnossl all plain_only all trust",
  "hostssl all holder all cert",
  "host all rotated all scram-sha-256",
];
writeFileSync(join(folder, "pg_hba.conf"), rules.join("\n"));
chmodSync(folder, 0o755);
const server = await startPostgres({
  settings: {
    ssl: "on",
    ssl_cert_file: own.certificate,
    ssl_key_file: own.key,
    ssl_ca_file: holder.certificate,
    hba_file: join(folder, "pg_hba.conf"),
  },
});
afterAll(server.stop);
for (const role of ["tls_only", "plain_only", "holder", "rotated"])
  await query(server.url, `CREATE ROLE ${role} LOGIN`);

const at = (user: string, host = "127.0.0.1") => `postgres://${user}@${host}:${server.port}/postgres`;
const [BY_ADDRESS, BY_NAME, WITHOUT_TLS] = [at("postgres"), at("postgres", "localhost"), inject("postgresUrl")];

async function connect(url: string, settings: object = {}) {
  const database = openPostgres({ url, poolSize: 2, ...settings });
  const [{ ssl }] = await database.query(IS_ENCRYPTED).finally(database.close);
  return ssl ? "encrypted" : "plain";
}

async function connectWithLibpq(url: string) {
  const env = { PATH: process.env.PATH, HOME: folder };
  const { stdout } = await promisify(execFile)("psql", [url, "-XAtwc", IS_ENCRYPTED], { env });
  return stdout.trim() === "t" ? "encrypted" : "plain";
}

test.each(["disable", "allow", "prefer", "require", "verify-ca", "verify-full"])(
  "with libpqSslMode, sslmode=%s does what psql does",
  async (mode) => {
    // Under the two optional modes, libpq answers a wrong certificate by giving up TLS. Lapse refuses.
    const wrong = mode === "allow" || mode === "prefer" ? [] : [`&sslrootcert=${stranger.certificate}`];
    for (const base of [BY_ADDRESS, BY_NAME, at("tls_only"), at("plain_only"), WITHOUT_TLS]) {
      for (const authority of ["", `&sslrootcert=${own.certificate}`, ...wrong]) {
        const url = `${base}?sslmode=${mode}${authority}`;
        const expected = await connectWithLibpq(url).catch(() => "refused");
        expect(await connect(url, { libpqSslMode: true }).catch(() => "refused"), url).toBe(expected);
      }
    }
  },
);

test("with no sslmode, TLS is used wherever the server allows it, as in libpq", async () => {
  const urls = [BY_ADDRESS, at("tls_only"), at("plain_only"), WITHOUT_TLS];
  const expected = ["encrypted", "encrypted", "plain", "plain"];
  expect(await Promise.all(urls.map((url) => connect(url)))).toEqual(expected);
  expect(await Promise.all(urls.map(connectWithLibpq))).toEqual(expected);
  await expect(connect(WITHOUT_TLS.replace("//postgres@", "//nobody@"))).rejects.toThrow('"nobody" does not exist');
});

test("statements that race to make the first connections all fall back", async () => {
  const database = openPostgres({ url: WITHOUT_TLS, poolSize: 3 });
  onTestFinished(database.close);
  const answers = await Promise.all(Array.from({ length: 12 }, () => database.query("SELECT 1 AS one")));
  expect(answers.flat()).toEqual(Array(12).fill({ one: 1 }));
});

test.each(["allow", "prefer", "require", "verify-ca"])(
  "without it, sslmode=%s goes on verifying in full, and the error names the setting",
  async (mode) => {
    const trusting = `sslmode=${mode}&sslrootcert=${own.certificate}`;
    expect(await connect(`${BY_NAME}?${trusting}`)).toBe("encrypted");
    await expect(connect(`${BY_NAME}?sslmode=${mode}`)).rejects.toThrow(/self-signed.*caFile.*libpqSslMode: true/);
    await expect(connect(`${BY_ADDRESS}?${trusting}`)).rejects.toThrow(/does not match.*libpqSslMode: true/);
    await expect(connect(`${WITHOUT_TLS}?sslmode=${mode}`)).rejects.toThrow("does not support SSL");
    await expect(connect(`${BY_ADDRESS}?${trusting}&uselibpqcompat=true`)).resolves.toBeDefined();
  },
);

test("a URL or an environment that asks for TLS in any other way is verified too", async () => {
  for (const asks of ["ssl=true", "sslrootcert=system", `sslrootcert=${stranger.certificate}`, "sslnegotiation=direct"])
    await expect(connect(`${BY_NAME}?${asks}`), asks).rejects.toThrow("could not be verified");
  expect(await connect(`${BY_NAME}?sslnegotiation=direct&sslrootcert=${own.certificate}`)).toBe("encrypted");
  expect(await connect(`${BY_NAME}?sslmode=no-verify`)).toBe("encrypted");
  vi.stubEnv("PGSSLMODE", "require");
  onTestFinished(() => void vi.unstubAllEnvs());
  await expect(connect(BY_NAME)).rejects.toThrow("could not be verified");
});

test("with a caFile, a connection is encrypted and verified whatever the URL says", async () => {
  for (const libpqSslMode of [false, true]) {
    for (const mode of ["disable", "prefer", "require", "no-verify"]) {
      const url = `${BY_NAME}?sslmode=${mode}`;
      expect(await connect(url, { caFile: own.certificate, libpqSslMode })).toBe("encrypted");
      await expect(connect(url, { caFile: stranger.certificate, libpqSslMode })).rejects.toThrow(/certificate/);
    }
  }
  const cloudSql = `${BY_ADDRESS}?sslmode=verify-ca`;
  await expect(connect(cloudSql, { caFile: own.certificate })).rejects.toThrow("libpqSslMode");
  expect(await connect(cloudSql, { caFile: own.certificate, libpqSslMode: true })).toBe("encrypted");
});

test("a client certificate keeps the CA, and is read for each connection", async () => {
  const key = join(folder, "client.key");
  const url = `${at("holder", "localhost")}?sslcert=${holder.certificate}&sslkey=${key}&application_name=kept`;
  const database = openPostgres({ url, caFile: own.certificate, poolSize: 2 });
  onTestFinished(database.close);
  await expect(database.query("SELECT 1")).rejects.toThrow("client.key");
  copyFileSync(holder.key, key);
  expect(await database.query("SHOW application_name")).toEqual([{ application_name: "kept" }]);
  await expect(connect(url, { caFile: stranger.certificate })).rejects.toThrow("could not be verified");
});

test("a rotated password is used by the next connection, in place of the URL's", async () => {
  const passwordFile = join(folder, "password");
  const database = openPostgres({ url: at("rotated:stale"), passwordFile, poolSize: 2 });
  onTestFinished(database.close);
  const onNewConnection = () => database.query("SELECT pg_terminate_backend(pg_backend_pid())");
  for (const password of ["first", "db:5432/?Action=connect&X-Amz-Signature=%2F $& é"]) {
    await query(server.url, `ALTER ROLE rotated PASSWORD '${password}'`);
    await expect(onNewConnection()).rejects.toThrow(/ENOENT|password authentication failed/);
    writeFileSync(passwordFile, `${password}\n`);
    await expect(onNewConnection()).rejects.toThrow("terminating connection");
  }
  rmSync(passwordFile);
  await expect(onNewConnection()).rejects.toThrow(passwordFile);
});
