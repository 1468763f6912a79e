import { useSignal } from "@preact/signals";
import { ArrowUp, Square, X } from "lucide";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { attached, blindModel, preparing, refusals, setAttached } from "../pictures/attachments";
import type { Picture } from "../pictures/files";
import { Gallery } from "../pictures/gallery";
import { AttachButton, dragging } from "../pictures/input";
import { touch } from "../pointer";
import { Icon, IconButton } from "../widgets";
import { clearDraft, draft, setDraft, type Unsent, unsent } from "./drafts";

/** An input method uses both Enter and Escape. Safari reports its last key by the code alone. */
const composing = (event: KeyboardEvent): boolean => event.isComposing || event.keyCode === 229;

/** What the user must know about the pictures in the box, or in the chat. */
function PictureNotes({ hasPictures }: { hasPictures: boolean }) {
	const blind = hasPictures && blindModel();
	return (
		<>
			{refusals.value.length > 0 && (
				<div class="refusals">
					<p class="failure" role="alert">
						{refusals.value.join("\n")}
					</p>
					<IconButton icon={X} label="Dismiss" onClick={() => (refusals.value = [])} />
				</div>
			)}
			{blind && <p class="note">{blind} takes no pictures. It is told only that there were some.</p>}
			{preparing.value > 0 && <p class="note busy">Reading the file…</p>}
		</>
	);
}

type Props = { id: string; hasPictures: boolean; send: (question: Unsent) => void; stop?: () => void };

export function Composer({ id, hasPictures, send, stop }: Props) {
	const input = useRef<HTMLTextAreaElement>(null);
	const text = draft(id);
	const pictures = attached(id);
	const empty = !text.trim() && pictures.length === 0;
	/** Enter has been pressed, and the message waits for the files that are being read. */
	const held = useSignal(false);
	// On a touch screen, focus brings up a keyboard over half the page.
	const focus = (): void => {
		if (!touch.matches) input.current?.focus();
	};
	useLayoutEffect(focus, [id, text === ""]);
	useEffect(() => stop && focus(), [!stop]);
	useLayoutEffect(() => {
		const stopOnEscape = (event: KeyboardEvent): void => {
			const taken = composing(event) || event.repeat || document.querySelector("dialog[open]");
			if (event.key === "Escape" && !taken) stop?.();
		};
		addEventListener("keydown", stopOnEscape);
		return () => removeEventListener("keydown", stopOnEscape);
	}, [stop]);
	useLayoutEffect(() => {
		if (!input.current) return;
		input.current.style.height = "auto";
		input.current.style.height = `${input.current.scrollHeight}px`;
	}, [text]);

	useLayoutEffect(() => {
		held.value = false;
		refusals.value = [];
	}, [id]);

	const sendNow = (): void => {
		if (stop || empty) return;
		send(unsent(id));
		clearDraft(id);
		refusals.value = [];
	};
	useLayoutEffect(() => {
		if (!held.value || preparing.value > 0) return;
		held.value = false;
		if (refusals.value.length === 0) sendNow();
	}, [preparing.value]);
	const submit = (event: Event): void => {
		event.preventDefault();
		if (preparing.value > 0) held.value = !stop;
		else sendNow();
	};
	const remove = (picture: Picture): void => {
		setAttached(
			id,
			pictures.filter((other) => other !== picture),
		);
		focus();
	};
	const halt = (): void => {
		stop?.();
		focus();
	};
	const press = (event: KeyboardEvent): void => {
		// On a touch screen, Enter is the only way to a new line.
		if (event.key === "Enter" && !event.shiftKey && !touch.matches && !composing(event)) submit(event);
	};
	return (
		<form class={dragging.value ? "composer dragging" : "composer"} onSubmit={submit}>
			<Gallery pictures={pictures} remove={remove} />
			<PictureNotes hasPictures={hasPictures || pictures.length > 0} />
			<AttachButton id={id} attaching={focus} />
			<textarea
				ref={input}
				rows={1}
				aria-label="Message"
				placeholder={dragging.value ? "Drop pictures here" : "Ask anything"}
				value={text}
				onInput={(event) => setDraft(id, event.currentTarget.value)}
				onKeyDown={press}
			/>
			{stop ? (
				<button key="stop" type="button" class="primary" aria-label="Stop" title="Stop (Esc)" onClick={halt}>
					<Icon of={Square} />
				</button>
			) : (
				<button key="send" type="submit" class="primary" aria-label="Send" title="Send (Enter)" disabled={empty}>
					<Icon of={ArrowUp} />
				</button>
			)}
		</form>
	);
}
