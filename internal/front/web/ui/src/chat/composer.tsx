import { ArrowUp, Square } from "lucide";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { touch } from "../pointer";
import { Icon } from "../widgets";
import { draft, setDraft } from "./drafts";

/** An input method uses both Enter and Escape. Safari reports its last key by the code alone. */
const composing = (event: KeyboardEvent): boolean => event.isComposing || event.keyCode === 229;

type Props = { id: string; send: (text: string) => void; stop?: () => void };

export function Composer({ id, send, stop }: Props) {
	const input = useRef<HTMLTextAreaElement>(null);
	const text = draft(id);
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

	const submit = (event: Event): void => {
		event.preventDefault();
		if (stop || !text.trim()) return;
		send(text);
		setDraft(id, "");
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
