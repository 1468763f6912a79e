// Chats, one record each, so that two tabs or one damaged record cannot cost the rest.
import { signal } from "@preact/signals";
import * as v from "valibot";
import { Picture } from "../pictures/files";
import * as store from "../store";

const text = { content: v.string(), reasoning: v.optional(v.string()) };
const Message = v.object({
	role: v.picklist(["user", "assistant"]),
	...text,
	/** A question's, which the model gets before its text. */
	pictures: v.optional(v.array(Picture)),
	/** An answer without one is under way, or was when its page crashed. */
	end: v.optional(v.picklist(["done", "length", "stopped", "failed"])),
	error: v.optional(v.string()),
	tokens: v.optional(v.number()),
	tokensPerSecond: v.optional(v.number()),
	/** It stopped because its page was closed or reloaded. */
	pageClosed: v.optional(v.boolean()),
	/** The context ran out, and this took the most of it. Or the pictures were more than a request holds. */
	overflow: v.optional(v.picklist(["question", "chat", "system", "pictures"])),
	/** Its question was refused or taken back. */
	omitted: v.optional(v.boolean()),
	/** The answers that retries have replaced, oldest first. */
	earlier: v.optional(v.array(v.object(text))),
	/** Why the last retry gave nothing to replace it with. */
	retryError: v.optional(v.string()),
});
const Chat = v.object({ updated: v.number(), messages: v.array(Message) });
export type Message = v.InferOutput<typeof Message>;
export type Chat = v.InferOutput<typeof Chat>;

const prefix = "chat.";

export const chats = signal<ReadonlyMap<string, Chat>>(new Map());

/** crypto.randomUUID is missing over plain HTTP. */
export const newID = (): string =>
	Array.from(crypto.getRandomValues(new Uint32Array(2)), (n) => n.toString(36)).join("");

export function title({ messages: [first] }: Chat): string {
	return (first?.content.trim() || first?.pictures?.[0]?.name || "Untitled").slice(0, 80);
}

export const picturesOf = (messages: Message[]): Picture[] => messages.flatMap((m) => m.pictures ?? []);

export const hasText = (message: Message): boolean => !!(message.content || message.reasoning);

/**
 * Whether an answer's question is left out of later prompts, which would otherwise be refused for it too. The first
 * release stored only the refusal's words.
 */
export const isOmitted = (answer?: Message): boolean =>
	!!answer && !answer.content && !!(answer.omitted ?? answer.error?.startsWith("prompt is too long"));

/** Changes a chat on the screen alone. */
export function show(id: string, chat: Chat | undefined): void {
	const next = new Map(chats.value);
	if (chat) next.set(id, chat);
	else next.delete(id);
	chats.value = next;
}

export function save(id: string, chat: Chat): void {
	show(id, chat);
	store.write(prefix + id, chat);
}

export function erase(id: string): void {
	show(id, undefined);
	store.remove(prefix + id);
}

store.follow(prefix, (id) => show(id, store.read(prefix + id, Chat)));
