import { useSignal } from "@preact/signals";
import { ChevronRight, Pencil, RefreshCw } from "lucide";
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { rate, sentence, tokenCount } from "../format";
import { Gallery } from "../pictures/gallery";
import { CopyButton, Icon, IconButton, RequestProgress } from "../widgets";
import { isOmitted, type Message } from "./history";
import { Markdown } from "./markdown";
import { mostAtOnce, type Wait } from "./runs";

/** Time for another tab to say that it is still at an answer, or to store its ending. */
const claimMs = 2000;

export function Question({ message }: { message: Message }) {
	return (
		<article class="question plain" aria-label="You">
			<Gallery pictures={message.pictures ?? []} />
			{message.content}
		</article>
	);
}

function Fold({ label, busy, children }: { label: string; busy?: boolean; children: ComponentChildren }) {
	const open = useSignal(false);
	return (
		<details class="reasoning" onToggle={(event) => (open.value = event.currentTarget.open)}>
			<summary>
				<Icon of={ChevronRight} />
				<span class={busy ? "busy" : ""}>{label}</span>
			</summary>
			{open.value && <div>{children}</div>}
		</details>
	);
}

function Text({ content, reasoning, thinking }: { content: string; reasoning?: string; thinking?: boolean }) {
	return (
		<>
			{reasoning && (
				<Fold label={thinking ? "Thinking…" : "Reasoning"} busy={thinking}>
					<Markdown text={reasoning} />
				</Fold>
			)}
			<Markdown text={content} />
		</>
	);
}

function ending({ end, overflow, pageClosed }: Message): string {
	if (end === "stopped") return pageClosed ? "Stopped when the page was closed or reloaded" : "Stopped";
	if (end === "length") return overflow ? "Cut off at the end of the context" : "Cut off at the token limit";
	return "";
}

function Summary({ of: message }: { of: Message }) {
	const { end, tokens, tokensPerSecond } = message;
	const unclaimed = useSignal(false);
	useEffect(() => {
		if (end) return;
		const timer = setTimeout(() => (unclaimed.value = true), claimMs);
		return () => clearTimeout(timer);
	}, [end]);
	const parts = [
		end ? ending(message) : unclaimed.value && "Unfinished",
		tokens && tokenCount(tokens),
		tokensPerSecond && `${rate(tokensPerSecond)} tok/s`,
		isOmitted(message) && "The question is left out of later messages",
	];
	return <span>{parts.filter(Boolean).join(" · ")}</span>;
}

const advice = {
	question: "This message is too long for what is left of the model's context. Edit it, or send a shorter one.",
	system: "The system message leaves too little of the model's context. Shorten it in Settings, then retry.",
	chat: "This chat is full: it leaves too little of the model's context. Go on in a new chat.",
	pictures: "This chat has no room for more pictures. Go on in a new chat.",
};

/** Only the last answer of a chat has these. */
export type Actions = { retry: () => void; edit: () => void; startAfresh: () => void };

function Ending({ message, actions }: { message: Message; actions?: Actions }) {
	const { content, reasoning, error, retryError, overflow } = message;
	// Most templates drop earlier reasoning, so an answer that ran out of context with some may leave room.
	const cause = error || !reasoning ? overflow : undefined;
	return (
		<>
			{error && <p class="failure">{sentence(error)}</p>}
			{retryError && <p class="failure">The retry failed: {retryError}</p>}
			{cause && actions && (
				<p class="advice">
					{advice[cause]}
					{(cause === "chat" || cause === "pictures") && (
						<button type="button" onClick={actions.startAfresh}>
							{isOmitted(message) ? "Ask in a new chat" : "Start a new chat"}
						</button>
					)}
				</p>
			)}
			<footer>
				{content && <CopyButton text={content} label="Copy the answer" />}
				{actions && <IconButton icon={RefreshCw} label="Retry" onClick={actions.retry} />}
				{actions && !content && <IconButton icon={Pencil} label="Edit the question" onClick={actions.edit} />}
				<Summary of={message} />
			</footer>
		</>
	);
}

const waits = {
	model: "Waiting for the model…",
	connection: `Waiting for another chat: this browser takes ${mostAtOnce} answers at a time…`,
	elsewhere: "Under way in another tab…",
};

type AnswerProps = { message: Message; live?: boolean; wait?: Wait | "elsewhere"; actions?: Actions };

export function Answer({ message, live = false, wait, actions }: AnswerProps) {
	const { content, reasoning, end, earlier } = message;
	return (
		<article class="answer" aria-label="Model" aria-busy={live}>
			{earlier?.map((old, i) => (
				<Fold key={i} label={`Earlier answer ${i + 1}`}>
					<Text {...old} />
					{old.content && <CopyButton text={old.content} label={`Copy earlier answer ${i + 1}`} />}
				</Fold>
			))}
			<Text content={content} reasoning={reasoning} thinking={live && !content && !end} />
			{typeof wait === "string" && <p class="progress busy">{waits[wait]}</p>}
			{typeof wait === "object" && (
				<div>
					<RequestProgress request={wait} />
				</div>
			)}
			{!live && <Ending message={message} actions={actions} />}
		</article>
	);
}
