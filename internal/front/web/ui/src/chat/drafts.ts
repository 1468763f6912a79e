// What has been typed and not sent, one record for each chat. A new chat's id is empty.
import { signal } from "@preact/signals";
import * as v from "valibot";
import { attached, prependAttached, setAttached } from "../pictures/attachments";
import type { Picture } from "../pictures/files";
import * as store from "../store";

const prefix = "draft.";
const drafts = signal<ReadonlyMap<string, string>>(new Map());

export const draft = (id: string): string => drafts.value.get(id) ?? "";

export function setDraft(id: string, text: string): void {
	if (text === draft(id)) return;
	drafts.value = new Map(drafts.value).set(id, text);
	if (text) store.write(prefix + id, text);
	else store.remove(prefix + id);
}

/** What a box holds, in the form of the question that it would be. */
export type Unsent = { content: string; pictures?: Picture[] };

export function unsent(id: string): Unsent {
	const pictures = attached(id);
	return { content: draft(id), pictures: pictures.length > 0 ? pictures : undefined };
}

/** Puts text and pictures in a chat's box, before whatever is there. */
export function prependDraft(id: string, { content, pictures = [] }: Unsent): void {
	setDraft(id, [content, draft(id)].filter(Boolean).join("\n\n"));
	prependAttached(id, pictures);
}

export function clearDraft(id: string): void {
	setDraft(id, "");
	setAttached(id, []);
}

store.follow(prefix, (id) => {
	drafts.value = new Map(drafts.value).set(id, store.read(prefix + id, v.string()) ?? "");
});
