// What has been typed and not sent, one record for each chat. A new chat's id is empty.
import { signal } from "@preact/signals";
import * as v from "valibot";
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

/** Puts text in a chat's box, before whatever is there. */
export const prependDraft = (id: string, text: string): void =>
	setDraft(id, [text, draft(id)].filter(Boolean).join("\n\n"));

store.follow(prefix, (id) => {
	drafts.value = new Map(drafts.value).set(id, store.read(prefix + id, v.string()) ?? "");
});
