import type { LapseApi } from "./api.ts";
import { type Attachment, type Bytes, fromBase64, toBase64 } from "./content.ts";
import { isRefusal, LapseError, persistently } from "./http.ts";

// Each key encrypts one file once, so a fixed nonce never repeats under it.
const AES_GCM = { name: "AES-GCM", iv: new Uint8Array(12) };
const TAG_BYTES = 16;
const TRANSFER_TIMEOUT = 20_000;
const SLOWEST_BYTES_PER_MILLISECOND = 65.536;

/** The URL may just have run out, so a new one is worth a try. */
class TransferError extends LapseError {}

/** After a time-out the user has waited long enough to be asked. */
function isFinal(error: unknown): boolean {
  if (error instanceof DOMException && error.name === "TimeoutError") return true;
  return isRefusal(error) && !(error instanceof TransferError);
}

export async function uploadMedia(api: LapseApi, file: Blob & { name?: string }): Promise<Attachment> {
  const secret = crypto.getRandomValues(new Uint8Array(32));
  let body: ArrayBuffer | undefined;
  // A blob can be written only once, so each attempt asks for a new URL. Asking first refuses a large file unread.
  const mediaId = await persistently(async () => {
    const { mediaId, uploadUrl, headers } = await api.signUpload(file.size + TAG_BYTES);
    body ??= await crypto.subtle.encrypt(AES_GCM, await importKey(secret), await file.arrayBuffer());
    await transfer(api, uploadUrl, { method: "PUT", headers, body });
    return mediaId;
  }, isFinal);
  return { mediaId, key: toBase64(secret), type: file.type, name: file.name };
}

/** Gives bytes, not a Blob, since browsers may page a Blob out to disk. */
export async function downloadMedia(api: LapseApi, { mediaId, key }: Attachment): Promise<Bytes> {
  const download = async (): Promise<ArrayBuffer> =>
    transfer(api, (await api.signDownload(mediaId)).url, { cache: "no-store" });
  const sealed = await persistently(download, isFinal);
  return new Uint8Array(await crypto.subtle.decrypt(AES_GCM, await importKey(fromBase64(key)), sealed));
}

function importKey(secret: Bytes): Promise<CryptoKey> {
  return crypto.subtle.importKey("raw", secret, "AES-GCM", false, ["encrypt", "decrypt"]);
}

/** fetch tells nothing of an upload's progress, so the time allowed follows the size. */
async function transfer(api: LapseApi, url: string, init: RequestInit & { body?: ArrayBuffer }): Promise<ArrayBuffer> {
  const late = new AbortController();
  const allow = (bytes: number): ReturnType<typeof setTimeout> =>
    setTimeout(
      () => late.abort(new DOMException("The file took too long to transfer.", "TimeoutError")),
      TRANSFER_TIMEOUT + bytes / SLOWEST_BYTES_PER_MILLISECOND,
    );
  let timer = allow(init.body?.byteLength ?? 0);
  try {
    const response = await (api.options.fetch ?? fetch)(url, { ...init, signal: late.signal });
    clearTimeout(timer);
    timer = allow(Number(response.headers.get("content-length")));
    const body = await response.arrayBuffer();
    if (!response.ok) throw new TransferError(response, { detail: "The media store refused the signed URL." });
    return body;
  } finally {
    clearTimeout(timer);
  }
}
