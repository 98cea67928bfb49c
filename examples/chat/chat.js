import { drawMessages } from "/chat/messages.js";
import { indexedDbStore, LapseError, memoryStore, openDevice } from "/client/index.js";

const CONNECTION = { live: "Connected", connecting: "Connecting…", offline: "Offline: timers keep running" };

const { people, conversationId } = await (await fetch("/chat/session")).json();
for (const person of people) await showPhone(person);

async function showPhone({ account, token }) {
  const phone = document.querySelector("#phone").content.firstElementChild.cloneNode(true);
  const find = (selector) => phone.querySelector(selector);
  const form = find("form");
  const offline = find("[name=offline]");
  const pictures = new Map();
  let quote;

  const device = await openDevice({
    url: location.origin,
    token,
    account,
    deviceId: `chat-${account}`,
    // A second tab cannot share the store.
    store: await indexedDbStore(`chat-${account}`).catch(memoryStore),
    surfaces: [{ purge: forgetPictures }],
    lookSeconds: 10,
    fetch: (...request) => (offline.checked ? Promise.reject(new Error("This device is offline.")) : fetch(...request)),
  });

  function forgetPictures(messageIds) {
    for (const messageId of messageIds) {
      URL.revokeObjectURL(pictures.get(messageId));
      pictures.delete(messageId);
    }
  }

  function pictureOf(messageId) {
    if (!pictures.has(messageId) && !offline.checked) {
      pictures.set(messageId, "");
      attempt(async () => {
        const bytes = await device.attachment(messageId);
        if (bytes) pictures.set(messageId, URL.createObjectURL(new Blob([bytes])));
      });
    }
    return pictures.get(messageId);
  }

  async function attempt(action) {
    find(".notice").textContent = "";
    try {
      await action();
    } catch (error) {
      find(".notice").textContent = error instanceof LapseError ? error.problem.detail : error.message;
    }
  }

  function replyTo(messageId) {
    quote = messageId;
    form.replying.hidden = !messageId;
    form.text.focus();
  }

  function showChosenPicture() {
    find(".file span").textContent = form.picture.files[0]?.name ?? "Add a picture";
  }

  async function send() {
    const [text, files] = [form.text.value.trim(), [...form.picture.files]];
    if (!text && files.length === 0) return;
    const [ttl, ttlStartsOn] = form.timer.value.split(" ");
    const timer = ttl === "once" ? { policy: "view-once" } : { ttlSeconds: Number(ttl), ttlStartsOn };
    form.inert = true;
    await device.send(conversationId, { text, files, quote, ...timer }).finally(() => {
      form.inert = false;
    });
    form.text.value = form.picture.value = "";
    showChosenPicture();
    replyTo(undefined);
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    attempt(send);
  };
  form.picture.onchange = showChosenPicture;
  form.replying.onclick = () => replyTo(undefined);
  offline.onchange = () => (offline.checked ? device.disconnect() : device.connect());
  find("ol").onclick = ({ target }) => {
    const { action } = target.dataset;
    const messageId = target.closest("li")?.dataset.id;
    if (action === "reply") replyTo(messageId);
    else if (action) attempt(() => device[action](messageId));
  };

  // Asking before every frame means that not even the first one after a sleep shows an expired message.
  function draw() {
    drawMessages(find("ol"), { device, account, conversationId, pictureOf });
    if (phone.dataset.connection !== device.connection) {
      phone.dataset.connection = device.connection;
      find(".connection").textContent = CONNECTION[device.connection];
    }
  }
  function drawEveryFrame() {
    draw();
    requestAnimationFrame(drawEveryFrame);
  }

  phone.dataset.account = account;
  find("h2").textContent = account;
  find(".avatar").textContent = account[0];
  document.querySelector("main").append(phone);
  // A hidden tab gets no frames.
  device.subscribe(draw);
  device.connect();
  drawEveryFrame();
}
