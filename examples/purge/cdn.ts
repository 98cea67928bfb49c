// Purges a CDN by cache tag, in the shape of Cloudflare's purge_cache call.
// The origin sends `Cache-Tag: <tagOf(namespace, id)>` with everything that shows a record.
// PURGE_SECRET=whsec_... CDN_PURGE_URL=... CDN_TOKEN=... HOST=0.0.0.0 PORT=8082 node cdn.ts
import { createHash } from "node:crypto";
import { purgeReceiver, Refusal } from "./receiver.ts";

const { PURGE_SECRET = "", CDN_PURGE_URL = "", CDN_TOKEN, HOST = "127.0.0.1", PORT = "8082" } = process.env;
const TAGS_PER_CALL = 30;

/** A hash, because tags are split at commas and matched without regard to case, and ids are not. */
function tagOf(namespace: string, id: string): string {
  return createHash("sha256").update(`${namespace}/${id}`).digest("hex");
}

purgeReceiver(PURGE_SECRET, async ({ namespace, items }) => {
  const tags = items.map(({ id }) => tagOf(namespace, id));
  for (let start = 0; start < tags.length; start += TAGS_PER_CALL) {
    const response = await fetch(CDN_PURGE_URL, {
      method: "POST",
      headers: { authorization: `Bearer ${CDN_TOKEN}`, "content-type": "application/json" },
      body: JSON.stringify({ tags: tags.slice(start, start + TAGS_PER_CALL) }),
    });
    if (!response.ok || !(await response.json()).success) throw new Refusal(response);
  }
}).listen(Number(PORT), HOST, () => console.log("Listening"));
