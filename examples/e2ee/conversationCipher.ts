import type { Cipher, CipherContext } from "lapse/client";
import sodium from "libsodium-wrappers";

await sodium.ready;

export interface Identity {
  publicKey: Uint8Array;
  privateKey: Uint8Array;
}

/** The private key stays on the account's devices. The public key goes to the app's own directory. */
export function newIdentity(): Identity {
  return sodium.crypto_box_keypair();
}

export interface Directory {
  membersOf(conversationId: string): Promise<string[]>;
  /** Whoever answers this can read along, so people should be able to compare keys in person. */
  publicKeyOf(account: string): Promise<Uint8Array>;
}

/**
 * Encrypts each message once for each member, the sender included, with libsodium's crypto_box.
 * That proves who wrote it, and suits small conversations. It has no forward secrecy: for that, put MLS or a
 * double ratchet behind the same two functions.
 */
export function conversationCipher(account: string, identity: Identity, directory: Directory): Cipher {
  return {
    async encrypt(plaintext, context) {
      const bound = new Uint8Array([...fingerprint(context), ...plaintext]);
      const boxes = [];
      for (const member of await directory.membersOf(context.conversationId)) {
        const nonce = sodium.randombytes_buf(sodium.crypto_box_NONCEBYTES);
        const box = sodium.crypto_box_easy(bound, nonce, await directory.publicKeyOf(member), identity.privateKey);
        boxes.push({ member, nonce: sodium.to_base64(nonce), box: sodium.to_base64(box) });
      }
      return sodium.from_string(JSON.stringify(boxes));
    },

    async decrypt(ciphertext, context) {
      const boxes: { member: string; nonce: string; box: string }[] = JSON.parse(sodium.to_string(ciphertext));
      const own = boxes.find(({ member }) => member === account);
      if (!own) throw new Error("The message was not encrypted for this account.");
      const bound = sodium.crypto_box_open_easy(
        sodium.from_base64(own.box),
        sodium.from_base64(own.nonce),
        await directory.publicKeyOf(context.sender),
        identity.privateKey,
      );
      const expected = fingerprint(context);
      if (!sodium.memcmp(bound.subarray(0, expected.length), expected)) {
        throw new Error("The message was written by another sender, or for another conversation.");
      }
      return bound.subarray(expected.length);
    },
  };
}

/** Goes inside the box, so that a server cannot move a message to another conversation or turn it around. */
function fingerprint({ conversationId, sender }: CipherContext): Uint8Array {
  return sodium.crypto_generichash(32, JSON.stringify([conversationId, sender]), null);
}
