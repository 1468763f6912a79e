// Answers under way. Each belongs to its chat, and goes on while another is open.
import { type Signal, signal } from "@preact/signals";
import { describe, sentence } from "../format";
import { settings } from "../settings";
import { type Active, stage } from "../status";
import { type Chunk, complete } from "./completion";
import { chats, type Message, save, show } from "./history";

/** Drawing for every token would take cores from the engine. */
const drawMs = 50;
const saveMs = 2000;
const lost = "the connection to the server was lost";

type Run = { stop: () => void; progress: Signal<Active | undefined> };

export const running = signal<ReadonlyMap<string, Run>>(new Map());
/** What a screen reader is told: an answer once it is whole, not each token. */
export const announcement = signal("");

/** Gathers chunks into a message. */
class Draft {
	message: Message = { role: "assistant", content: "" };
	/** What the server is doing instead of answering. */
	readonly progress = signal<Active | undefined>(undefined);
	private firstToken?: number;

	add({ choices, usage, progress }: Chunk): void {
		this.progress.value = progress?.stage === stage.answering ? undefined : progress;
		const { delta, finish_reason: finish } = choices?.[0] ?? {};
		const m = { ...this.message };
		if (delta?.content) m.content += delta.content;
		if (delta?.reasoning_content) m.reasoning = (m.reasoning ?? "") + delta.reasoning_content;
		if (m.content || m.reasoning) this.firstToken ??= performance.now();
		if (finish) m.end = finish === "length" ? "length" : "done";
		if (usage) {
			m.tokens = usage.completion_tokens;
			const seconds = (performance.now() - (this.firstToken ?? Infinity)) / 1000;
			if (seconds > 0.1) m.tokensPerSecond = (m.tokens - 1) / seconds;
		}
		this.message = m;
	}

	/** Gives the message an ending, unless the server has. */
	close(end: Message["end"], error?: string): void {
		if (!this.message.end) this.message = { ...this.message, end, error };
	}
}

/** Makes messages the chat's, followed by the model's answer to them. */
export async function answer(id: string, messages: Message[]): Promise<void> {
	if (running.value.has(id)) return;
	const draft = new Draft();
	const abort = new AbortController();
	const updated = Date.now();
	let shown = draft.message;
	const publish = (put: typeof save): void => {
		// The chat has been deleted, or carried on in another tab, whose turns must not be overwritten.
		if (chats.value.get(id)?.messages.at(-1) !== shown) abort.abort();
		else if (put === save || draft.message !== shown) {
			shown = draft.message;
			put(id, { updated, messages: [...messages, shown] });
		}
	};
	const draw = (): void => publish(show);
	const keep = (): void => publish(save);

	save(id, { updated, messages: [...messages, shown] });
	running.value = new Map(running.value).set(id, { stop: () => abort.abort(), progress: draft.progress });
	announcement.value = "Waiting for the answer";
	const timers = [setInterval(draw, drawMs), setInterval(keep, saveMs)];
	addEventListener("pagehide", keep);
	try {
		await complete(messages, settings.value, abort.signal, (chunk) => draft.add(chunk));
		draft.close("failed", lost);
	} catch (error) {
		if (abort.signal.aborted) draft.close("stopped");
		else draft.close("failed", error instanceof TypeError ? lost : describe(error));
	}
	timers.forEach(clearInterval);
	removeEventListener("pagehide", keep);
	keep();
	running.value = new Map([...running.value].filter(([other]) => other !== id));
	const { end, error, content } = draft.message;
	announcement.value = end === "stopped" ? "Stopped" : sentence(error ?? content);
}
