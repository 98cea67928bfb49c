import { type ApiOptions, request } from "./http.ts";
import type {
  Conversation,
  ConversationPage,
  ConversationRequest,
  Expiry,
  ExpiryRequest,
  MediaDownload,
  MediaUpload,
  Message,
  MessagePage,
  SendRequest,
  Sent,
  SyncPage,
} from "./wire.ts";

export type PageQuery = { cursor?: string | undefined; limit?: number };

/** One method for each route. It keeps nothing and retries nothing. */
export class LapseApi {
  readonly options: ApiOptions;

  constructor(options: ApiOptions) {
    this.options = options;
  }

  /** Needs a backend's token. */
  putConversation(conversationId: string, body: ConversationRequest): Promise<Conversation> {
    return request(this.options, "PUT", ["conversations", conversationId], { body });
  }

  conversations(query: PageQuery = {}): Promise<ConversationPage> {
    return request(this.options, "GET", ["conversations"], { query });
  }

  history(conversationId: string, query: PageQuery = {}): Promise<MessagePage> {
    return request(this.options, "GET", ["conversations", conversationId, "messages"], { query });
  }

  send(body: SendRequest, idempotencyKey?: string): Promise<Sent> {
    return request(this.options, "POST", ["messages"], { body, idempotencyKey });
  }

  message(messageId: string): Promise<Message> {
    return request(this.options, "GET", ["messages", messageId]);
  }

  /** A retry with the same key uses up no replay. */
  open(messageId: string, idempotencyKey?: string, timeout?: number): Promise<Message> {
    return request(this.options, "POST", ["messages", messageId, "open"], { idempotencyKey, timeout });
  }

  delivered(messageId: string): Promise<void> {
    return request(this.options, "POST", ["messages", messageId, "delivered"]);
  }

  screenshot(messageId: string): Promise<void> {
    return request(this.options, "POST", ["messages", messageId, "screenshot"]);
  }

  save(messageId: string): Promise<void> {
    return request(this.options, "PUT", ["messages", messageId, "save"]);
  }

  unsave(messageId: string): Promise<void> {
    return request(this.options, "DELETE", ["messages", messageId, "save"]);
  }

  deleteMessage(messageId: string): Promise<void> {
    return request(this.options, "DELETE", ["messages", messageId]);
  }

  putDevice(deviceId: string, body: { pushToken?: string | undefined } = {}): Promise<{ deviceId: string }> {
    return request(this.options, "PUT", ["devices", deviceId], { body });
  }

  deleteDevice(deviceId: string): Promise<void> {
    return request(this.options, "DELETE", ["devices", deviceId]);
  }

  sync(deviceId: string, cursor?: string): Promise<SyncPage> {
    return request(this.options, "GET", ["sync"], { query: { deviceId, cursor } });
  }

  acknowledge(deviceId: string, cursor: string): Promise<void> {
    return request(this.options, "POST", ["sync", "ack"], { body: { deviceId, cursor } });
  }

  signUpload(size: number): Promise<MediaUpload> {
    return request(this.options, "POST", ["media"], { body: { size } });
  }

  signDownload(mediaId: string): Promise<MediaDownload> {
    return request(this.options, "GET", ["media", mediaId]);
  }

  /** This and the other calls on expiries need a backend's token. */
  putExpiry(id: string, body: ExpiryRequest = {}): Promise<Expiry> {
    return request(this.options, "PUT", ["expiries", id], { body });
  }

  putExpiries(expiries: (ExpiryRequest & { id: string })[]): Promise<{ registered: number }> {
    return request(this.options, "POST", ["expiries"], { body: { expiries } });
  }

  expiry(id: string): Promise<Expiry> {
    return request(this.options, "GET", ["expiries", id]);
  }

  openExpiry(id: string): Promise<Expiry> {
    return request(this.options, "POST", ["expiries", id, "open"]);
  }

  cancelExpiry(id: string): Promise<void> {
    return request(this.options, "DELETE", ["expiries", id]);
  }
}
