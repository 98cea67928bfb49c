const template = document.querySelector("#message").content.firstElementChild;

/** Makes the list show exactly what the device allows now. */
export function drawMessages(list, phone) {
  const messages = phone.device.messages(phone.conversationId);
  const items = new Map([...list.children].map((item) => [item.dataset.id, item]));
  for (const [index, message] of messages.entries()) {
    const item = items.get(message.messageId) ?? template.cloneNode(true);
    drawMessage(item, message, phone);
    if (list.children[index] !== item) list.insertBefore(item, list.children[index] ?? null);
    if (!items.delete(message.messageId)) list.scrollTop = list.scrollHeight;
  }
  for (const gone of items.values()) gone.remove();
}

function drawMessage(item, message, { device, account, pictureOf }) {
  const { messageId, content, once, savedBy } = message;
  const mine = message.sender === account;
  const left = device.millisecondsLeft(messageId);
  const sealed = !content && message.requiresOpen;
  const waiting = isWaitingForReader(message);
  const picture = content?.attachments.length ? pictureOf(messageId) : "";
  const show = (selector, text) => {
    const element = item.querySelector(selector);
    element.hidden = !text;
    if (element.textContent !== (text || "")) element.textContent = text || "";
  };

  item.dataset.id = messageId;
  item.classList.toggle("mine", mine);
  item.classList.toggle("saved", savedBy.length > 0);
  show("blockquote", content?.quote && quoted(device.message(content.quote)));
  show(".text", message.unreadable ? "This message cannot be read." : content?.text);
  show(".countdown", savedBy.length > 0 ? `Saved by ${savedBy.join(" and ")}` : waiting || spell(left));
  show(".state", mine && receipt(message));
  show("[data-action=open]", sealed && (message.replayLimit === 0 ? "Tap to view once" : "Tap to read"));
  show("[data-action=reply]", !sealed && !once && "Reply");
  show("[data-action=save]", message.saving && !sealed && !savedBy.includes(account) && "Save");
  show("[data-action=unsave]", savedBy.includes(account) && "Unsave");
  show("[data-action=delete]", mine && "Delete");
  show("[data-action=dismiss]", once && "Done");

  const image = item.querySelector("img");
  image.hidden = !picture;
  if (picture && image.src !== picture) image.src = picture;
  const whole = (once ? 10 : message.ttlSeconds) * 1000;
  item.querySelector(".fuse").style.scale = `${waiting || !whole || left > whole ? 0 : left / whole} 1`;
}

function isWaitingForReader({ once, views, replayLimit, ttlStartsOn, ttlSeconds }) {
  if (once || views.every(({ openedAt }) => openedAt)) return "";
  if (replayLimit === 0) return "View once";
  return ttlStartsOn === "read" ? `${ttlSeconds} s after reading` : "";
}

function quoted(message) {
  if (!message) return "This message has disappeared";
  return message.content?.text || (message.content ? "A picture" : "An unopened message");
}

function receipt({ views }) {
  if (views.some(({ openedAt }) => openedAt)) return "Opened";
  return views.some(({ deliveredAt }) => deliveredAt) ? "Delivered" : "Sent";
}

function spell(milliseconds) {
  const seconds = Math.ceil(milliseconds / 1000);
  if (seconds <= 99) return `${seconds} s`;
  if (seconds <= 5400) return `${Math.ceil(seconds / 60)} min`;
  return seconds <= 172_800 ? `${Math.ceil(seconds / 3600)} h` : `${Math.ceil(seconds / 86_400)} d`;
}
