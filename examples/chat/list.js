import { fromTemplate } from "/chat/dom.js";

/** Returns the function that makes the list show exactly some rows, without losing the reader's focus or place. */
export function openList(list, focusElsewhere) {
  let before = { top: 0, isAtEnd: true };
  const isAtEnd = () => list.scrollHeight - list.scrollTop - list.clientHeight < 2;

  function remove(item, staying) {
    if (item.contains(document.activeElement)) {
      const isLater = (other) => item.compareDocumentPosition(other) & Node.DOCUMENT_POSITION_FOLLOWING;
      // The message and not its button, so that a second Enter deletes nothing.
      const neighbour = staying.find(isLater) ?? staying.at(-1);
      if (neighbour) neighbour.focus({ preventScroll: true });
      else focusElsewhere();
    }
    item.remove();
  }

  return (rows) => {
    // A picture grows when it has loaded, so the list stays at its end until the reader scrolls up.
    let followsEnd = isAtEnd() || (before.isAtEnd && list.scrollTop >= before.top);
    const ids = new Set(rows.map(({ id }) => id));
    const { staying = [], gone = [] } = Object.groupBy(list.children, (item) =>
      ids.has(item.dataset.id) ? "staying" : "gone",
    );
    for (const item of gone) remove(item, staying);
    const items = new Map(staying.map((item) => [item.dataset.id, item]));
    for (const [index, { id, template, draw, isOwnDraft }] of rows.entries()) {
      const item = items.get(id) ?? fromTemplate(template);
      item.dataset.id = id;
      const focused = item.contains(document.activeElement) && document.activeElement;
      draw(item);
      if (list.children[index] !== item) list.insertBefore(item, list.children[index] ?? null);
      if (focused?.hidden) item.focus({ preventScroll: true });
      followsEnd ||= isOwnDraft && !items.has(id);
    }
    if (followsEnd) list.scrollTop = list.scrollHeight;
    before = { top: list.scrollTop, isAtEnd: followsEnd };
  };
}
