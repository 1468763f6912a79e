// Deleting chats, which can be undone until the page is closed.
import { signal } from "@preact/signals";
import { release, retain } from "../pictures/files";
import { Notice } from "../widgets";
import { clearDraft, prependDraft, type Unsent, unsent } from "./drafts";
import { type Chat, chats, erase, picturesOf, save, title } from "./history";
import { running } from "./runs";

/** The latest is first. */
const deleted = signal<{ id: string; chat: Chat; unsent: Unsent }[]>([]);

export function deleteChat(id: string): void {
	// Another tab's answer stops when it finds the chat gone. Told to, it would store the chat again.
	running.value.get(id)?.stop();
	const chat = chats.value.get(id);
	if (!chat) return;
	deleted.value = [{ id, chat, unsent: unsent(id) }, ...deleted.value];
	erase(id);
	clearDraft(id);
	void release(picturesOf(chat.messages));
}

export function DeletedNotice() {
	const [latest, ...rest] = deleted.value;
	if (!latest) return null;
	const undo = (): void => {
		// Another tab may have stored it again since.
		if (!chats.value.has(latest.id)) save(latest.id, latest.chat);
		void retain(picturesOf(latest.chat.messages));
		prependDraft(latest.id, latest.unsent);
		deleted.value = rest;
	};
	return (
		<Notice
			text={`Deleted “${title(latest.chat)}”${rest.length > 0 ? `, and ${rest.length} before it` : ""}.`}
			actions={{ Undo: undo, Dismiss: () => (deleted.value = []) }}
		/>
	);
}
