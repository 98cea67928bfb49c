import { causeOf } from "/chat/dom.js";
import { LapseError } from "/client/index.js";

/** Drafts on their way, sent in order. One that fails stays, with its error, until it is sent again or discarded. */
export function openOutbox(send) {
  const unsent = new Map();
  let queue = Promise.resolve();

  function resend(id) {
    const entry = unsent.get(id);
    entry.error = undefined;
    queue = queue.then(async () => {
      try {
        // Given the same draft again, the client makes sure that only one message comes of it.
        await send(entry.draft);
        unsent.delete(id);
      } catch (error) {
        entry.error = causeOf(error);
        entry.mayHaveArrived = !(error instanceof LapseError && error.status < 500);
      }
    });
  }

  return {
    resend,
    /** Asks again about each draft that got no answer. If it had arrived, that is all that happens. */
    settle() {
      for (const { id, error, mayHaveArrived } of unsent.values()) if (error && mayHaveArrived) resend(id);
    },
    discard: (id) => unsent.delete(id),
    add(draft) {
      const said = JSON.stringify([
        draft,
        draft.files.map(({ name, size, lastModified }) => [name, size, lastModified]),
      ]);
      const typedAgain = [...unsent.values()].find((entry) => entry.error && entry.said === said);
      const id = typedAgain?.id ?? crypto.randomUUID();
      if (!typedAgain) unsent.set(id, { id, said, draft: { ...draft, data: { draftId: id } } });
      resend(id);
    },
    /** What is still unsent. A message can arrive by sync although the answer to its send was lost. */
    besides(messages) {
      for (const { content } of messages) unsent.delete(content?.data?.draftId);
      return [...unsent.values()];
    },
  };
}
