import { show } from "/chat/dom.js";
import { spell } from "/chat/timers.js";

export const LOOK_SECONDS = 10;

const DOWNLOAD_STATES = {
  loading: "Loading the picture…",
  retrying: "The picture did not load. Trying again…",
  gone: "The picture is no longer there.",
};

/** Makes an item show what the device allows now. */
export function drawMessage(item, message, { device, account, pictures, isOpening }) {
  const { messageId, content, once, savedBy } = message;
  const mine = message.sender === account;
  const left = device.millisecondsLeft(messageId);
  const sealed = !content && message.requiresOpen;
  const [attachment] = content?.attachments ?? [];
  const picture = attachment ? pictures.of(messageId) : {};
  const isUsedUp =
    sealed && message.views.some(({ openedAt, replays }) => openedAt && replays >= (message.replayLimit ?? Infinity));
  const isLoading = once && picture.state === "loading";
  const waiting = (isOpening && sealed) || isLoading ? "Opening…" : isWaitingForReader(message);

  item.classList.toggle("mine", mine);
  item.classList.toggle("saved", savedBy.length > 0);
  show(item, "blockquote", content?.quote && quoted(device.message(content.quote)));
  show(item, ".text", message.unreadable ? "This message cannot be read." : content?.text);
  show(item, ".countdown", savedBy.length > 0 ? `Saved by ${savedBy.join(" and ")}` : waiting || spell(left));
  show(item, ".state", mine ? receipt(message) : isUsedUp && !isOpening && "No opens left");
  show(
    item,
    "[data-action=open]",
    sealed && !isUsedUp && !isOpening && (message.replayLimit === 0 ? "Tap to view once" : "Tap to read"),
  );
  show(item, "[data-action=reply]", !sealed && !once && "Reply");
  show(item, "[data-action=save]", message.saving && !sealed && !savedBy.includes(account) && "Save");
  show(item, "[data-action=unsave]", savedBy.includes(account) && "Unsave");
  show(item, "[data-action=delete]", mine && "Delete");
  show(item, "[data-action=dismiss]", once && "Done");
  drawAttachment(item, attachment, picture);

  const whole = (once ? LOOK_SECONDS : message.ttlSeconds) * 1000;
  item.querySelector(".fuse").style.scale = `${waiting || !whole || left > whole ? 0 : left / whole} 1`;
}

function drawAttachment(item, attachment, { state, url }) {
  const image = item.querySelector("img");
  image.hidden = state !== "picture";
  if (state === "picture" && image.src !== url) image.src = url;
  show(item, ".download", DOWNLOAD_STATES[state]);
  // Another program may have sent any kind of file.
  const name = attachment?.name || "attachment";
  show(item, "a", state === "file" && `Download ${name}`);
  if (state === "file") Object.assign(item.querySelector("a"), { href: url, download: name });
}

export function drawUnsent(item, { draft, error, mayHaveArrived }) {
  show(item, ".words", [draft.files[0]?.name, draft.text].filter(Boolean).join(": "));
  show(item, ".state", !error && "Sending…");
  show(item, ".error", error && `${mayHaveArrived ? "Not sent, as far as this device knows" : "Not sent"}. ${error}`);
  show(item, "[data-action=resend]", error && "Send again");
  show(item, "[data-action=discard]", error && "Discard");
}

function isWaitingForReader({ once, views, replayLimit, ttlStartsOn, ttlSeconds }) {
  if (once || views.every(({ openedAt }) => openedAt)) return "";
  if (replayLimit === 0) return "View once";
  return ttlStartsOn === "read" ? `${ttlSeconds} s after reading` : "";
}

export function quoted(message) {
  if (!message) return "This message has disappeared";
  return message.content?.text || (message.content ? "A picture" : "An unopened message");
}

function receipt({ views }) {
  if (views.some(({ openedAt }) => openedAt)) return "Opened";
  return views.some(({ deliveredAt }) => deliveredAt) ? "Delivered" : "Sent";
}
