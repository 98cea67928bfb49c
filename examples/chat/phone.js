import { openComposer } from "/chat/composer.js";
import { causeOf, fromTemplate, onAction, show } from "/chat/dom.js";
import { openList } from "/chat/list.js";
import { drawMessage, drawUnsent, LOOK_SECONDS } from "/chat/messages.js";
import { openOutbox } from "/chat/outbox.js";
import { openPictures } from "/chat/pictures.js";
import { indexedDbStore, memoryStore, openDevice } from "/client/index.js";

const CONNECTION = { live: "Connected", connecting: "Connecting…", offline: "Offline: timers keep running" };

/** Shows one person's device. `follow` takes each later session. */
export async function openPhone(account, firstSession) {
  let session = firstSession;
  const { conversationId } = session;
  const phone = fromTemplate("#phone");
  const offline = phone.querySelector("[name=offline]");
  const complain = (text) => show(phone, ".notice", text);
  const pictures = openPictures((messageId) => device.attachment(messageId));
  const device = await openDevice({
    url: location.origin,
    token: () => session.people.find((person) => person.account === account).token,
    account,
    deviceId: `chat-${account}`,
    // A second tab cannot share the store.
    store: await indexedDbStore(`chat-${account}`).catch(memoryStore),
    surfaces: [pictures],
    lookSeconds: LOOK_SECONDS,
    fetch: (...request) => (offline.checked ? Promise.reject(new Error("This device is offline.")) : fetch(...request)),
  });
  const outbox = openOutbox((draft) => device.send(conversationId, draft));
  const composer = openComposer(phone.querySelector("form"), { device, complain, send: outbox.add });
  const drawList = openList(phone.querySelector("ol"), composer.focus);

  // Opening can end a message before its content has arrived. It keeps its place in the list meanwhile.
  const opening = new Map();
  async function open(messageId) {
    opening.set(messageId, device.message(messageId));
    try {
      await device.open(messageId);
    } catch (error) {
      if (error.status !== 404) throw error;
      complain("That message is gone. It was opened on another device, or deleted, or its time ran out.");
    } finally {
      opening.delete(messageId);
    }
  }

  const actions = { open, reply: composer.replyTo, resend: outbox.resend, discard: outbox.discard };
  onAction(phone.querySelector("ol"), async (action, id) => {
    complain("");
    try {
      await (actions[action] ? actions[action](id) : device[action](id));
    } catch (error) {
      complain(causeOf(error));
    }
  });
  offline.onchange = () => (offline.checked ? device.disconnect() : device.connect());

  // Asking before every frame means that not even the first one after a sleep shows an expired message.
  function draw() {
    const unopened = [...opening].flatMap(([messageId, message]) =>
      message && !device.message(messageId) ? message : [],
    );
    const messages = [...device.messages(conversationId), ...unopened];
    messages.sort((first, second) => Date.parse(first.createdAt) - Date.parse(second.createdAt));
    drawList([
      ...messages.map((message) => ({
        id: message.messageId,
        template: "#message",
        draw: (item) =>
          drawMessage(item, message, { device, account, pictures, isOpening: opening.has(message.messageId) }),
      })),
      ...outbox.besides(messages).map((unsent) => ({
        id: unsent.id,
        template: "#unsent",
        isOwnDraft: true,
        draw: (item) => drawUnsent(item, unsent),
      })),
    ]);
    composer.draw(session);
    if (device.connection === "live" && phone.dataset.connection !== "live") {
      complain("");
      outbox.settle();
    }
    phone.dataset.connection = device.connection;
    show(phone, ".connection", CONNECTION[device.connection]);
  }
  function drawEveryFrame() {
    draw();
    requestAnimationFrame(drawEveryFrame);
  }

  phone.dataset.account = account;
  phone.ariaLabel = `The device of ${account}`;
  show(phone, "h2", account);
  show(phone, ".avatar", account[0]);
  document.querySelector("main").append(phone);
  // A hidden tab gets no frames.
  device.subscribe(draw);
  device.connect();
  drawEveryFrame();

  return {
    follow(latest) {
      const hasRestarted = latest.startedAt !== session.startedAt;
      session = latest;
      // This skips the pause between attempts, which an outage has made long.
      if (hasRestarted && !offline.checked) device.connect();
    },
  };
}
