import { wrapKey } from "../../crypto/keyring.ts";
import { newMessageId } from "../../crypto/messageId.ts";
import { newKey, seal } from "../../crypto/seal.ts";
import { coalesce } from "../../db/coalesce.ts";
import { defaultStore, keyDatabase, keyringFor, vetoClockAhead } from "../../db/installation.ts";
import type { Fenced, Store } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import type { Caller } from "../../expiry/sources.ts";
import { DAY } from "../../rules/duration.ts";
import { formatInstant } from "../../rules/instant.ts";
import { notFound, Refusal } from "../../rules/refusal.ts";
import { insertKeys, type StoredKey } from "../keys/keys.sql.ts";
import { type Conversation, LIMITS, type Sent } from "../wire.ts";
import { compose, type Request } from "./compose.ts";
import { readConversations } from "./conversations.sql.ts";
import { conversationHome } from "./homes.ts";
import { claimMedia, type MediaClaim } from "./media.sql.ts";
import { insertMessages } from "./messages.sql.ts";
import { earlierAnswers, type Retry, rememberAnswers, retryOf } from "./retries.ts";
import { SyncEvents } from "./sync/log.sql.ts";

interface Send {
  caller: Caller;
  request: Request;
  plain: Buffer;
  idempotencyKey: string | undefined;
  /** Its answer, or why it alone is refused. */
  outcome?: Sent | Error;
}

interface Keyed {
  send: Send;
  id: string;
  key: Buffer;
  stored: StoredKey;
  retry: Retry | undefined;
}

/** One namespace's sends to one store. Each has its own, so that a namespace whose fence is closed delays no other. */
interface Line {
  engine: Engine;
  store: Store;
  namespace: string;
}

const lines = new WeakMap<Store, Map<string, Line>>();
const acceptTogether = coalesce(acceptAll, { runsAtOnce: 2, callsPerRun: 64 });

/** Accepts a message. Sends that arrive while others are being written share their statements and their commits. */
export async function sendMessage(
  engine: Engine,
  caller: Caller,
  request: Request,
  idempotencyKey: string | undefined,
): Promise<Sent> {
  const plain = Buffer.from(request.ciphertext, "base64");
  if (plain.length > LIMITS.ciphertextBytes)
    throw new Refusal("tooLarge", `The body is over the limit of ${LIMITS.ciphertextBytes} bytes. Send it as media.`);
  const { namespace } = caller;
  const store = await conversationHome(engine, namespace, request.conversationId);
  if (!store) throw notFound();
  const own = lines.get(store) ?? new Map<string, Line>();
  const line = own.get(namespace) ?? { engine, store, namespace };
  lines.set(store, own.set(namespace, line));
  const { outcome } = await acceptTogether(line, { caller, request, plain, idempotencyKey });
  if (outcome instanceof Error) throw outcome;
  return outcome as Sent;
}

/** Keys are written first: a crash in between leaves a key with no message, never the reverse. */
async function acceptAll(line: Line, sends: Send[]): Promise<Send[]> {
  const keyed = await makeKeys(line, sends);
  if (keyed.length === 0) return sends;
  const keys = keyed.map(({ stored }) => stored);
  await insertKeys(keyDatabase(line.engine), keys);
  await line.store.behindFence(line.namespace, (fenced) => writeMessages(fenced, keyed));
  return sends;
}

/** Runs a step of one send, whose failure is that send's alone. */
function step<T>(send: Send, work: () => T): T | [] {
  try {
    return work();
  } catch (error) {
    send.outcome = error as Error;
    return [];
  }
}

function conversationOf({ caller, request }: Send, conversations: ReadonlyMap<string, Conversation>): Conversation {
  const conversation = conversations.get(request.conversationId);
  if (!conversation?.members.includes(caller.account)) throw notFound();
  return conversation;
}

async function makeKeys({ engine, store, namespace }: Line, sends: readonly Send[]): Promise<Keyed[]> {
  const ids = sends.map(({ request }) => request.conversationId);
  const [snapshot, conversations] = await Promise.all([
    store.snapshot(namespace),
    readConversations(store.database, namespace, ids),
  ]);
  const members = sends.flatMap((send) =>
    step(send, () => ({ send, conversation: conversationOf(send, conversations) })),
  );
  if (members.length === 0) return [];
  const keyring = keyringFor(engine, snapshot);
  // A message stamped by a clock far in the future would be kept far too long.
  vetoClockAhead(engine, snapshot, DAY);
  const retries = members.map(({ send: { caller, request, idempotencyKey } }) =>
    idempotencyKey === undefined ? undefined : retryOf(keyring, caller, request, idempotencyKey),
  );
  const hashes = retries.flatMap((retry) => retry?.hash ?? []);
  const earlier = await earlierAnswers(store.database, hashes);

  const keyed = members.flatMap(({ send, conversation }, index) =>
    step(send, (): Keyed | [] => {
      const retry = retries[index];
      const answer = retry && earlier.get(retry.hash.toString("hex"));
      if (answer) {
        send.outcome = retry.open(answer);
        return [];
      }
      const [id, key] = [newMessageId(snapshot.now, store.name), newKey()];
      const { neededUntil } = compose(snapshot, send.caller, conversation, send.request, id);
      const wrapped = wrapKey(keyring, id, key, neededUntil, snapshot.now);
      const stored = { ...wrapped, namespace, store: store.name, neededUntil };
      return { send, id, key, stored, retry };
    }),
  );
  for (const { send, id, stored, retry } of keyed.filter((each) => each.send.request.mediaIds.length > 0)) {
    const claim = retry?.hash.toString("base64") ?? id;
    const own = { namespace, uploader: send.caller.account, claim, store: store.name, neededUntil: stored.neededUntil };
    await claimOwnMedia(engine, send.request.mediaIds, own).catch((error) => {
      send.outcome = error;
    });
  }
  return keyed.filter(({ send }) => !send.outcome);
}

async function writeMessages(fenced: Fenced, keyed: readonly Keyed[]): Promise<void> {
  const { tx } = fenced;
  const { namespace } = fenced.rules;
  const ids = keyed.map(({ send }) => send.request.conversationId);
  const conversations = await readConversations(tx, namespace, ids, "FOR SHARE");
  const composed = keyed.flatMap(({ send, id, key, retry }) =>
    step(send, () => {
      // Composed again behind the fence: the rules or the members may have changed since.
      const { message } = compose(fenced, send.caller, conversationOf(send, conversations), send.request, id);
      const { acceptedAt, dueAt } = message;
      const sent = { messageId: id, createdAt: formatInstant(acceptedAt), expiresAt: formatInstant(dueAt) };
      send.outcome = sent;
      return { send, message, body: seal(key, send.plain, id), retry: retry && { ...retry, answer: retry.seal(sent) } };
    }),
  );

  const answers = composed.flatMap(({ retry }) => retry ?? []);
  const remembered = await rememberAnswers(tx, answers);
  const { first = [], repeated = [] } = Object.groupBy(composed, ({ retry }) =>
    !retry || remembered.has(retry.answer.toString("hex")) ? "first" : "repeated",
  );
  const hashes = repeated.flatMap(({ retry }) => retry?.hash ?? []);
  const earlier = await earlierAnswers(tx, hashes);
  for (const { send, retry } of repeated)
    step(send, () => {
      send.outcome = retry?.open(earlier.get(retry.hash.toString("hex")) ?? Buffer.alloc(0));
    });

  await insertMessages(tx, namespace, first);
  const events = new SyncEvents();
  for (const { message } of first) events.add(message.accounts, ["new", message.id, message.dueAt]);
  await events.write(tx, namespace);
}

async function claimOwnMedia(engine: Engine, ids: readonly string[], claim: MediaClaim): Promise<void> {
  await defaultStore(engine).database.transaction(async (tx) => {
    if ((await claimMedia(tx, ids, claim)) !== ids.length)
      throw new Refusal("invalid", "Each media id must be your own upload of the last 24 hours, and can be sent once.");
  });
}
