// Chats, one record each, so that two tabs or one damaged record cannot cost the rest.
import { signal } from "@preact/signals";
import * as v from "valibot";
import * as store from "../store";

const Message = v.object({
	role: v.picklist(["user", "assistant"]),
	content: v.string(),
	reasoning: v.optional(v.string()),
	/** An answer without one is under way, or was when its page closed. */
	end: v.optional(v.picklist(["done", "length", "stopped", "failed"])),
	error: v.optional(v.string()),
	tokens: v.optional(v.number()),
	tokensPerSecond: v.optional(v.number()),
});
const Chat = v.object({ updated: v.number(), messages: v.array(Message) });
export type Message = v.InferOutput<typeof Message>;
export type Chat = v.InferOutput<typeof Chat>;

const prefix = "chat.";

export const chats = signal<ReadonlyMap<string, Chat>>(new Map());
/** The chat that was deleted last, for as long as that can be undone. */
export const deleted = signal<{ id: string; chat: Chat } | undefined>(undefined);

/** crypto.randomUUID is missing over plain HTTP. */
export const newID = (): string =>
	Array.from(crypto.getRandomValues(new Uint32Array(2)), (n) => n.toString(36)).join("");

export const title = (chat: Chat): string => chat.messages[0]?.content.trim().slice(0, 80) || "Untitled";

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

/** Erases a chat, and offers to undo that. */
export function remove(id: string): void {
	const chat = chats.value.get(id);
	deleted.value = chat && { id, chat };
	erase(id);
}

export function undoRemove(): void {
	if (deleted.value) save(deleted.value.id, deleted.value.chat);
	deleted.value = undefined;
}

function load(name: string): void {
	if (name.startsWith(prefix) && !store.unsaved.value.has(name))
		show(name.slice(prefix.length), store.read(name, Chat));
}

store.names().forEach(load);
store.watch(load);
