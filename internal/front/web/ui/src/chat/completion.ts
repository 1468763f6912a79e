// Chat Completions, as a stream.
import { createParser } from "eventsource-parser";
import { Refusal, request } from "../api";
import { bytes } from "../format";
import { changing } from "../model/change";
import { blindModel, mostSentBytes, totalBytes } from "../pictures/attachments";
import { dataURL, type Picture, read } from "../pictures/files";
import { mostTokens, type Settings } from "../settings";
import type { Active } from "../status";
import { isOmitted, type Message, picturesOf } from "./history";

export type Chunk = {
	choices?: { delta?: { content?: string | null; reasoning_content?: string | null }; finish_reason?: string | null }[];
	usage?: { completion_tokens: number } | null;
	/** Sent while the stream would otherwise be silent. */
	progress?: Active;
	error?: { message: string; code?: string };
};

/** The messages of a chat that go to the model. */
export const sendable = (messages: Message[]): Message[] =>
	messages.filter((m, i) => (m.content || m.pictures) && !isOmitted(m.role === "user" ? messages[i + 1] : m));

async function picturePart({ id }: Picture): Promise<object> {
	// Such a server would put a note in its place too, but takes smaller requests.
	if (blindModel() && !changing.value) return { type: "text", text: "[image left out: this model reads only text]" };
	const blob = await read(id);
	if (!blob) return { type: "text", text: "[image left out: the browser no longer has it]" };
	return { type: "image_url", image_url: { url: await dataURL(blob) } };
}

async function turn({ role, content, reasoning, pictures }: Message): Promise<object> {
	// Reasoning is sent back so that the prompt still matches what the server has cached.
	if (!pictures) return { role, content, reasoning_content: reasoning };
	const text = content ? [{ type: "text", text: content }] : [];
	return { role, content: [...(await Promise.all(pictures.map(picturePart))), ...text] };
}

/** The code of a refusal that the page makes itself: a browser would report the server's as a lost connection. */
export const tooManyPictures = "too_many_pictures";

async function body(messages: Message[], settings: Settings): Promise<object> {
	const size = totalBytes(picturesOf(sendable(messages)));
	if (size > mostSentBytes) {
		const cause = `the chat's pictures take ${bytes(size)}, and a request holds ${bytes(mostSentBytes)} of them`;
		throw new Refusal(413, cause, tooManyPictures);
	}
	const system = settings.system.trim() ? [{ role: "system", content: settings.system }] : [];
	const turns = await Promise.all(sendable(messages).map(turn));
	return {
		model: "strata",
		messages: [...system, ...turns],
		stream: true,
		stream_options: { include_usage: true },
		reasoning_effort: settings.effort || undefined,
		temperature: settings.temperature ?? undefined,
		max_completion_tokens: settings.maxTokens === null ? undefined : Math.min(settings.maxTokens, mostTokens),
	};
}

/** Passes on each chunk of the answer to messages. It throws if the server fails, and returns if the stream ends. */
export async function complete(
	messages: Message[],
	settings: Settings,
	signal: AbortSignal,
	receive: (chunk: Chunk) => void,
): Promise<void> {
	const response = await request("v1/chat/completions", signal, await body(messages, settings));
	const parser = createParser({
		onEvent({ data }) {
			if (data === "[DONE]") return;
			const chunk: Chunk = JSON.parse(data);
			if (chunk.error) throw new Refusal(response.status, chunk.error.message, chunk.error.code);
			receive(chunk);
		},
		// While the server switches models, progress comes in comments.
		onComment(text) {
			if (text.startsWith("{")) receive({ progress: JSON.parse(text) });
		},
	});
	const sink = new WritableStream<string>({ write: (text) => parser.feed(text) });
	await response.body?.pipeThrough(new TextDecoderStream()).pipeTo(sink);
}
