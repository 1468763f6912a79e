// Getting an answer. It belongs to its chat, and goes on while another is open.
import { signal } from "@preact/signals";
import { Refusal } from "../api";
import { describe, sentence } from "../format";
import { retain } from "../pictures/files";
import { type Settings, settings } from "../settings";
import { stage } from "../status";
import { type Chunk, complete, sendable, tooManyPictures } from "./completion";
import { chats, hasText, type Message, picturesOf, save, show } from "./history";
import { awaitConnection, running, type Wait } from "./runs";

/** Drawing for every token would take cores from the engine. */
const drawMs = 50;
const saveMs = 2000;
/** A page that is being left has its connections cut first, and hears why within this time. */
const leavingMs = 500;
const lost = "the connection to the server was lost";

/** What a screen reader is told: an answer once it is whole, not each token. */
export const announcement = signal("");

/** Gathers chunks into a message. */
class Reply {
	message: Message = { role: "assistant", content: "" };
	readonly wait = signal<Wait | undefined>("connection");
	private firstToken?: number;

	constructor(private readonly maxTokens: number) {}

	add({ choices, usage, progress }: Chunk): void {
		const { delta, finish_reason: finish } = choices?.[0] ?? {};
		const m = { ...this.message };
		if (delta?.content) m.content += delta.content;
		if (delta?.reasoning_content) m.reasoning = (m.reasoning ?? "") + delta.reasoning_content;
		if (hasText(m)) this.firstToken ??= performance.now();
		if (finish) m.end = finish === "length" ? "length" : "done";
		if (usage) {
			m.tokens = usage.completion_tokens;
			const seconds = (performance.now() - (this.firstToken ?? Infinity)) / 1000;
			if (seconds > 0.1) m.tokensPerSecond = (m.tokens - 1) / seconds;
			if (m.end === "length" && m.tokens < this.maxTokens) m.overflow = "chat";
		}
		this.message = m;
		if (progress && progress.stage !== stage.answering) this.wait.value = progress;
		else this.wait.value = hasText(m) ? undefined : "model";
	}

	/** Gives the message an ending, unless it has one. */
	close(ending: Partial<Message>): void {
		if (!this.message.end) this.message = { ...this.message, ...ending };
	}
}

/** A picture takes up to 1,024 tokens by default, as so many characters do. */
const pictureLength = 4096;

/** Names the longest part of a prompt. The server says only that the whole is too long. */
function longestPart(messages: Message[], { system }: Settings): Message["overflow"] {
	const lengths = sendable(messages).map((m) => m.content.length + picturesOf([m]).length * pictureLength);
	const question = lengths.pop() ?? 0;
	const earlier = lengths.reduce((a, b) => a + b, 0);
	if (system.length > Math.max(question, earlier)) return "system";
	return earlier > question ? "chat" : "question";
}

function failure(error: unknown, messages: Message[], chosen: Settings): Partial<Message> {
	if (!(error instanceof Refusal)) return { end: "failed", error: error instanceof TypeError ? lost : describe(error) };
	if (error.code === tooManyPictures)
		return { end: "failed", error: error.message, overflow: "pictures", omitted: true };
	const tooLong = error.code === "context_length_exceeded" || error.status === 413;
	return {
		end: "failed",
		error: error.message,
		overflow: tooLong ? longestPart(messages, chosen) : undefined,
		omitted: tooLong || error.status === 400 || undefined,
	};
}

/** What a chat holds of an answer and the one that it retries, which stays until there is new text and is then folded. */
function replacing(old: Message | undefined, next: Message): Message {
	if (!old || !hasText(old)) return next;
	if (!hasText(next)) return { ...old, retryError: next.end === "done" ? "the model wrote nothing" : next.error };
	return { ...next, earlier: [...(old.earlier ?? []), { content: old.content, reasoning: old.reasoning }] };
}

/** Makes messages the chat's, followed by the model's answer to them. In a retry, old is the answer so far. */
export async function answer(id: string, messages: Message[], old?: Message): Promise<void> {
	if (running.value.has(id)) return;
	const chosen = settings.value;
	const reply = new Reply(chosen.maxTokens ?? Infinity);
	const over = new AbortController();
	const updated = Date.now();
	let drawn = reply.message;
	let shown = replacing(old, drawn);

	// The chat may have been deleted, or carried on by a tab that took this one for dead.
	const owned = (): boolean => chats.value.get(id)?.messages.at(-1) === shown;
	const put = (how: typeof save): void => {
		drawn = reply.message;
		shown = replacing(old, drawn);
		how(id, { updated, messages: [...messages, shown] });
	};
	const finish = (ending: Partial<Message>): void => {
		if (over.signal.aborted) return;
		over.abort();
		timers.forEach(clearInterval);
		reply.close(ending);
		if (owned()) put(save);
		running.value = new Map([...running.value].filter(([other]) => other !== id));
		const { end, error, content } = reply.message;
		announcement.value = end === "stopped" ? "Stopped" : sentence(error ?? content);
	};
	const stop = (): void => finish({ end: "stopped" });
	const keep = (): void => (owned() ? put(save) : stop());
	const draw = (): void => {
		if (!owned()) stop();
		else if (reply.message !== drawn) put(show);
	};

	put(save);
	void retain(picturesOf(messages));
	running.value = new Map(running.value).set(id, { started: updated, wait: reply.wait, stop, save: keep });
	announcement.value = "Waiting for the answer";
	const timers = [setInterval(draw, drawMs), setInterval(keep, saveMs)];
	addEventListener("pagehide", () => finish({ end: "stopped", pageClosed: true }), { signal: over.signal });
	// A phone may end a hidden page without a word.
	document.addEventListener("visibilitychange", keep, { signal: over.signal });
	try {
		await awaitConnection(id);
		reply.wait.value = "model";
		await complete(messages, chosen, over.signal, (chunk) => reply.add(chunk));
		finish({ end: "failed", error: lost });
	} catch (error) {
		if (error instanceof TypeError) await new Promise((resolve) => setTimeout(resolve, leavingMs));
		finish(failure(error, messages, chosen));
	}
}
