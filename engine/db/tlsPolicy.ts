import type { ConnectionOptions } from "node:tls";
import { parse } from "pg-connection-string";
import type { ConnectionSettings } from "../runtime/settings.ts";

/** The driver would let any of these replace all that it is told about TLS, so they are read here and kept from it. */
const TLS_PARAMETER = /^(ssl|sslmode|sslrootcert|sslcert|sslkey|sslpassword|sslnegotiation|uselibpqcompat)=/;
const VERIFICATION_FAILURE = /CERT|UNABLE_TO_VERIFY|UNABLE_TO_GET_ISSUER/;
/** Whether to encrypt: the first choice, and the second if the server turns that down. The driver has no second. */
const ATTEMPTS: Record<string, readonly boolean[]> = { disable: [false], allow: [false, true], prefer: [true, false] };

export interface TlsPolicy {
  attempts: readonly boolean[];
  /** The URL without its TLS parameters. */
  url: string;
  negotiation: string | undefined;
  /** Reads the certificates anew, since they are rotated. */
  options(): ConnectionOptions;
  /** Adds the way out to a failed verification. */
  explain(error: Error, serverLacksTls: boolean): Error;
}

/** How to secure connections to one database. docs/install.md has this as a table. */
export function tlsPolicyOf({ url, caFile, libpqSslMode }: Omit<ConnectionSettings, "poolSize">): TlsPolicy {
  const [base, query = ""] = url.split(/\?(.*)/s);
  const { own = [], rest = [] } = Object.groupBy(query.split("&"), (pair) =>
    TLS_PARAMETER.test(pair) ? "own" : "rest",
  );
  const given = Object.fromEntries(new URLSearchParams(own.join("&")));
  const written = sslModeOf(given);
  const asked = caFile && written !== "require" && written !== "verify-ca" ? "verify-full" : written;
  const asLibpq = libpqSslMode || (given.uselibpqcompat === "true" && !caFile);
  // Lapse has always verified these in full, and an upgrade must not quietly stop that.
  const isStricter = !asLibpq && ["allow", "prefer", "require", "verify-ca"].includes(asked ?? "");
  const mode = isStricter ? "verify-full" : (asked ?? "prefer");

  return {
    attempts: (given.sslnegotiation !== "direct" && ATTEMPTS[mode]) || [true],
    url: [base, rest.join("&")].filter(Boolean).join("?"),
    negotiation: given.sslnegotiation,
    options(): ConnectionOptions {
      const sslrootcert = caFile ?? (given.sslrootcert === "system" ? "" : (given.sslrootcert ?? ""));
      const { sslcert = "", sslkey = "", sslpassword: passphrase } = given;
      const sslmode = mode in ATTEMPTS ? "require" : mode;
      const parameters = new URLSearchParams({ sslmode, sslrootcert, sslcert, sslkey });
      // `no-verify` is the driver's own word, which it does not take together with libpq's meanings.
      const { ssl } = parse(`postgres:///?${parameters}`, { useLibpqCompat: mode !== "no-verify" });
      return { ...(ssl as ConnectionOptions), passphrase };
    },
    explain(error, serverLacksTls): Error {
      const isUnverified = VERIFICATION_FAILURE.test((error as NodeJS.ErrnoException).code ?? "");
      if (!isUnverified && !(isStricter && serverLacksTls && ATTEMPTS[asked ?? ""])) return error;
      const ways = [
        isUnverified &&
          "Set caFile (caSecret in the chart) to the server's CA, and use a host name in its certificate.",
        isStricter &&
          `Lapse reads sslmode=${asked} as verify-full. For libpq's weaker meaning, set libpqSslMode: true on the database, or uselibpqcompat=true in a URL with no caFile.`,
      ];
      const message = [`The database could not be verified: ${error.message}.`, ...ways.filter(Boolean)].join(" ");
      return new Error(message, { cause: error });
    },
  };
}

function sslModeOf(given: Record<string, string>): string | undefined {
  const { sslmode, ssl, sslrootcert, sslcert, sslkey, sslnegotiation } = given;
  if (sslrootcert === "system") return "verify-full";
  if (sslmode) return sslmode;
  if (sslrootcert || sslcert || sslkey) return "verify-full";
  if (ssl) return { "0": "disable", false: "disable", "no-verify": "no-verify" }[ssl] ?? "verify-full";
  if (sslnegotiation === "direct") return "verify-full";
  // The driver has always ignored `allow` here, which is near enough to the default.
  return process.env.PGSSLMODE === "allow" ? undefined : process.env.PGSSLMODE || undefined;
}
