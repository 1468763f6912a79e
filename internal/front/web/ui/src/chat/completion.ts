// Chat Completions, as a stream.
import { createParser } from "eventsource-parser";
import { Refusal, request } from "../api";
import { mostTokens, type Settings } from "../settings";
import type { Active } from "../status";
import { isOmitted, type Message } from "./history";

export type Chunk = {
	choices?: { delta?: { content?: string | null; reasoning_content?: string | null }; finish_reason?: string | null }[];
	usage?: { completion_tokens: number } | null;
	/** Sent while the stream would otherwise be silent. */
	progress?: Active;
	error?: { message: string; code?: string };
};

/** The messages of a chat that go to the model. */
export const sendable = (messages: Message[]): Message[] =>
	messages.filter((m, i) => m.content && !isOmitted(m.role === "user" ? messages[i + 1] : m));

function body(messages: Message[], settings: Settings): object {
	const system = settings.system.trim() ? [{ role: "system", content: settings.system }] : [];
	// Reasoning is sent back so that the prompt still matches what the server has cached.
	const turns = sendable(messages).map((m) => ({ role: m.role, content: m.content, reasoning_content: m.reasoning }));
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
	const response = await request("v1/chat/completions", signal, body(messages, settings));
	const parser = createParser({
		onEvent({ data }) {
			if (data === "[DONE]") return;
			const chunk: Chunk = JSON.parse(data);
			if (chunk.error) throw new Refusal(response.status, chunk.error.message, chunk.error.code);
			receive(chunk);
		},
	});
	const sink = new WritableStream<string>({ write: (text) => parser.feed(text) });
	await response.body?.pipeThrough(new TextDecoderStream()).pipeTo(sink);
}
