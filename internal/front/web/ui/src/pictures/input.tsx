// The three ways in which a picture arrives: the button, pasting and dropping.
import { signal } from "@preact/signals";
import { ImagePlus } from "lucide";
import type { TargetedEvent } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { IconButton } from "../widgets";
import { attach } from "./attachments";

/** Files are being dragged over the page. */
export const dragging = signal(false);

const hasFiles = (event: DragEvent): boolean => !!event.dataTransfer?.types.includes("Files");

// In any view, the browser would otherwise leave the page to show the file.
addEventListener("dragover", (event) => {
	dragging.value = hasFiles(event);
	if (dragging.value) event.preventDefault();
});
addEventListener("dragleave", () => (dragging.value = false));
addEventListener("drop", (event) => {
	dragging.value = false;
	if (hasFiles(event)) event.preventDefault();
});

/** Word processors and spreadsheets copy a picture of the text along with it. Then the text is what is meant. */
function pastedFiles({ clipboardData: data }: ClipboardEvent): File[] {
	const isDocument = data?.types.includes("text/html") && data.getData("text/plain").trim() !== "";
	return isDocument ? [] : [...(data?.files ?? [])];
}

/** While this is shown, pasted and dropped files go to the chat of this id too. */
export function AttachButton({ id, attaching }: { id: string; attaching: () => void }) {
	const input = useRef<HTMLInputElement>(null);
	useLayoutEffect(() => {
		const over = new AbortController();
		const take = (event: Event, files: File[]): void => {
			if (files.length === 0 || document.querySelector("dialog[open]")) return;
			event.preventDefault();
			attach(id, files);
			attaching();
		};
		addEventListener("paste", (event) => take(event, pastedFiles(event)), { signal: over.signal });
		addEventListener("drop", (event) => take(event, [...(event.dataTransfer?.files ?? [])]), { signal: over.signal });
		return () => over.abort();
	}, [id]);
	const chosen = ({ currentTarget: field }: TargetedEvent<HTMLInputElement>): void => {
		attach(id, [...(field.files ?? [])]);
		field.value = ""; // or the same file could not be chosen again
		attaching();
	};
	return (
		<>
			<IconButton icon={ImagePlus} label="Attach pictures" onClick={() => input.current?.click()} />
			<input ref={input} type="file" accept="image/*" multiple hidden onChange={chosen} />
		</>
	);
}
