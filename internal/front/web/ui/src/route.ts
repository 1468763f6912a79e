// The address's fragment is the page's place: #monitor, #chat/ID, or nothing for a new chat.
import { computed, signal } from "@preact/signals";

const hash = signal(location.hash);
addEventListener("hashchange", () => (hash.value = location.hash));

export const monitorLink = "#monitor";
export const chatLink = (id: string): string => (id ? `#chat/${id}` : "#");

export const onMonitor = computed(() => hash.value === monitorLink);

/** The open chat, which is remembered during a visit to the monitor. */
export const chatID = signal("");
hash.subscribe((place) => {
	if (place !== monitorLink) chatID.value = place.match(/^#chat\/(.+)/)?.[1] ?? "";
});

export function go(link: string): void {
	location.hash = link;
	hash.value = location.hash;
}
