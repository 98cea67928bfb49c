// Removes documents from OpenSearch or Elasticsearch: one index for each namespace, with Lapse's id as `_id`.
// PURGE_SECRET=whsec_... SEARCH_URL=http://search:9200 HOST=0.0.0.0 PORT=8081 node searchIndex.ts
import { purgeReceiver, Refusal } from "./receiver.ts";

const { PURGE_SECRET = "", SEARCH_URL, HOST = "127.0.0.1", PORT = "8081" } = process.env;

purgeReceiver(PURGE_SECRET, async ({ namespace, items }) => {
  // Ids go in the body as JSON, where no character of theirs means anything.
  const actions = items.map(
    ({ id }) => `${JSON.stringify({ delete: { _index: `messages-${namespace}`, _id: id } })}\n`,
  );
  const response = await fetch(`${SEARCH_URL}/_bulk?refresh=wait_for`, {
    method: "POST",
    headers: { "content-type": "application/x-ndjson" },
    body: actions.join(""),
  });
  // A bulk request answers 200 even if some of its deletes failed. A missing document is not an error.
  if (!response.ok || (await response.json()).errors) throw new Refusal(response);
}).listen(Number(PORT), HOST, () => console.log("Listening"));
