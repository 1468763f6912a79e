import { signal } from "@preact/signals";
import { ArrowUp, Square } from "lucide";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { Icon } from "../widgets";

/** What has been typed and not sent, by chat. */
const drafts = signal<ReadonlyMap<string, string>>(new Map());

const draft = (id: string): string => drafts.value.get(id) ?? "";
const setDraft = (id: string, text: string): void => {
	drafts.value = new Map(drafts.value).set(id, text);
};

/** Puts a message back in a chat's box, before whatever has been typed since. */
export const restore = (id: string, text: string): void => setDraft(id, `${text}\n\n${draft(id)}`.trimEnd());

/** On a touch screen Enter is the only way to a new line, and focus brings up a keyboard over half the page. */
const touch = matchMedia("(pointer: coarse)");

type Props = { id: string; send: (text: string) => void; stop?: () => void };

export function Composer({ id, send, stop }: Props) {
	const input = useRef<HTMLTextAreaElement>(null);
	const text = draft(id);
	const focus = (): void => {
		if (!touch.matches) input.current?.focus();
	};
	useEffect(focus, [id, text === ""]);
	useEffect(() => stop && focus(), [stop]);
	useLayoutEffect(() => {
		if (!input.current) return;
		input.current.style.height = "auto";
		input.current.style.height = `${input.current.scrollHeight}px`;
	}, [text]);

	const submit = (event: Event): void => {
		event.preventDefault();
		if (stop || !text.trim()) return;
		setDraft(id, "");
		send(text);
	};
	const halt = (): void => {
		stop?.();
		focus();
	};
	const press = (event: KeyboardEvent): void => {
		// An input method uses both keys. Safari reports its last one by the code alone.
		if (event.isComposing || event.keyCode === 229) return;
		if (event.key === "Enter" && !event.shiftKey && !touch.matches) submit(event);
		if (event.key === "Escape") stop?.();
	};
	return (
		<form class="composer" onSubmit={submit}>
			<textarea
				ref={input}
				rows={1}
				aria-label="Message"
				placeholder="Ask anything"
				value={text}
				onInput={(event) => setDraft(id, event.currentTarget.value)}
				onKeyDown={press}
			/>
			{stop ? (
				<button key="stop" type="button" class="primary" aria-label="Stop" title="Stop (Esc)" onClick={halt}>
					<Icon of={Square} />
				</button>
			) : (
				<button key="send" type="submit" class="primary" aria-label="Send" title="Send (Enter)" disabled={!text.trim()}>
					<Icon of={ArrowUp} />
				</button>
			)}
		</form>
	);
}
