// One message's life, as its sender and its recipient would lead it.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Dice } from "../support/dice.ts";
import type { History, SentMessage } from "./checker/history.ts";
import { ACCOUNTS, type Api, sleepUntil } from "./client.ts";
import { CONTENT_MARK } from "./evidence.ts";

const CONVERSATIONS = ACCOUNTS.map((account, index) => ({
  conversationId: `talk-${index}`,
  accounts: [account, ACCOUNTS[(index + 1) % ACCOUNTS.length]],
}));
const LIVES = ["timer", "timer", "timer", "media", "readTimer", "saved", "unsaved", "deleted", "lasting"] as const;

export async function createConversations(api: Api) {
  for (const { conversationId, accounts } of CONVERSATIONS) {
    const { call } = await api("backend", `PUT /conversations/${conversationId}`, { members: accounts });
    if (call.outcome !== "done") throw new Error("A conversation could not be made.");
  }
}

async function upload(api: Api, account: string): Promise<string | undefined> {
  const { answer } = await api(account, "POST /media", { size: CONTENT_MARK.length });
  const request = { method: "PUT", headers: answer?.headers, body: Buffer.from(CONTENT_MARK) };
  const stored = await fetch(answer?.uploadUrl, { ...request, signal: AbortSignal.timeout(3000) }).catch(
    () => undefined,
  );
  return stored?.ok ? answer.mediaId : undefined;
}

export async function liveMessage(api: Api, history: History, dice: Dice) {
  const beganAt = Date.now();
  const life = dice.pick(LIVES);
  const { conversationId, accounts } = dice.pick(CONVERSATIONS);
  const [sender, recipient] = accounts;
  const startsOn = life === "readTimer" ? "read" : "send";
  const ttlSeconds = life === "lasting" ? undefined : dice.between(1, 6);
  const mediaId = life === "media" || (life === "lasting" && dice.chance(0.3)) ? await upload(api, sender) : undefined;
  const body = {
    conversationId,
    ciphertext: btoa(CONTENT_MARK),
    ttlSeconds,
    ttlStartsOn: startsOn,
    mediaIds: mediaId && [mediaId],
  };
  const { call: accepted, answer } = await api(sender, "POST /messages", body, randomUUID()).catch((error) => {
    // A failover can forget an upload, and then its send is rightly refused.
    if (mediaId && history.lost.some(({ until }) => until > beganAt)) return { call: undefined, answer: undefined };
    throw error;
  });
  if (accepted?.outcome !== "done") return;
  const { messageId: id } = answer;
  const createdAt = Date.parse(answer.createdAt);
  const timer = ttlSeconds && ({ milliseconds: ttlSeconds * 1000, startsOn } as const);
  const message: SentMessage = { source: "messages", id, accounts, accepted, createdAt, timer, mediaId, reads: [] };
  history.records.push(message);

  const act = async (account: string, method: string, suffix = "") =>
    (await api(account, `${method} /messages/${id}${suffix}`)).call;
  const read = async () => {
    if (dice.chance(0.2)) {
      const { call, answer } = await api(recipient, `GET /conversations/${conversationId}/messages?limit=20`);
      if (answer?.messages?.some(({ messageId }) => messageId === id)) message.reads.push({ ...call, seen: true });
      return;
    }
    const call = await act(dice.pick(accounts), "GET");
    if (call.outcome !== "unknown") message.reads.push({ ...call, seen: call.outcome === "done" });
  };

  let endsAt = createdAt + (timer?.milliseconds ?? 3000);
  if (life === "readTimer") {
    await sleep(dice.between(0, 2000));
    message.opened = await act(recipient, "POST", "/open");
    endsAt = message.opened.until + timer.milliseconds;
  } else if (life === "saved" || life === "unsaved") {
    // Around the deadline, to race the reaper.
    await sleepUntil(endsAt + dice.between(-300, 50));
    message.saved = await act(recipient, "PUT", "/save");
    if (message.saved.outcome === "done") message.reads.push({ ...message.saved, seen: true });
    await sleep(dice.between(500, 3000));
    if (life === "unsaved") message.unsaved = await act(recipient, "DELETE", "/save");
  } else if (life === "deleted") {
    await sleep(dice.between(0, 900));
    message.deleted = await act(sender, "DELETE");
    endsAt = Date.now();
  } else {
    await sleepUntil(endsAt - dice.between(20, 500));
    await read();
  }
  await sleepUntil(endsAt + dice.between(2, 100));
  await read();
}
