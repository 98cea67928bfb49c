// Keeps an open page current, without moving what the reader is using.

const REFRESH_MILLISECONDS = 5000;

async function refresh() {
  const [main, footer] = ["main", "footer"].map((name) => document.querySelector(name));
  const isInUse = () => main.querySelector("form, :focus-visible, details[open]") || !getSelection().isCollapsed;
  if (document.hidden || isInUse()) return;
  const answer = await fetch(location.pathname, { signal: AbortSignal.timeout(REFRESH_MILLISECONDS) }).catch(
    () => null,
  );
  main.classList.toggle("stale", !answer);
  if (!answer || isInUse()) return;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  main.replaceChildren(...page.querySelector("main").childNodes);
  footer.replaceChildren(...page.querySelector("footer").childNodes);
  dispatchEvent(new Event("drawpage"));
}

setInterval(refresh, REFRESH_MILLISECONDS);
document.addEventListener("visibilitychange", refresh);
// This makes the answer to a look-up a plain entry in the history, so that Back does not offer to post it again.
history.replaceState(null, "", location.href);
