import { useSignal } from "@preact/signals";
import { ChevronRight, Pencil, RefreshCw } from "lucide";
import { count, rate, sentence } from "../format";
import type { Active } from "../status";
import { CopyButton, Icon, IconButton, RequestProgress } from "../widgets";
import type { Message } from "./history";
import { Markdown } from "./markdown";

export function Question({ message }: { message: Message }) {
	return (
		<article class="question plain" aria-label="You">
			{message.content}
		</article>
	);
}

function Reasoning({ text, thinking }: { text: string; thinking: boolean }) {
	const open = useSignal(false);
	return (
		<details class="reasoning" onToggle={(event) => (open.value = event.currentTarget.open)}>
			<summary>
				<Icon of={ChevronRight} />
				<span class={thinking ? "busy" : ""}>{thinking ? "Thinking…" : "Reasoning"}</span>
			</summary>
			{open.value && <Markdown text={text} />}
		</details>
	);
}

function summary({ end, tokens, tokensPerSecond }: Message): string {
	const endings = { done: "", failed: "", length: "Cut off at the token limit", stopped: "Stopped" };
	return [
		end ? endings[end] : "Unfinished",
		tokens && `${count(tokens)} tokens`,
		tokensPerSecond && `${rate(tokensPerSecond)} tok/s`,
	]
		.filter(Boolean)
		.join(" · ");
}

type AnswerProps = { message: Message; live: boolean; progress?: Active; retry?: () => void; edit?: () => void };

export function Answer({ message, live, progress, retry, edit }: AnswerProps) {
	const { content, reasoning, error } = message;
	return (
		<article class="answer" aria-label="Model" aria-busy={live}>
			{reasoning && <Reasoning text={reasoning} thinking={live && !content} />}
			<Markdown text={content} />
			{progress ? (
				<div>
					<RequestProgress request={progress} />
				</div>
			) : (
				live && !content && !reasoning && <p class="progress busy">Waiting for the model…</p>
			)}
			{error && <p class="failure">{sentence(error)}</p>}
			{!live && (
				<footer>
					{content && <CopyButton text={content} label="Copy the answer" />}
					{retry && <IconButton icon={RefreshCw} label="Retry" onClick={retry} />}
					{edit && !content && <IconButton icon={Pencil} label="Edit the question" onClick={edit} />}
					<span>{summary(message)}</span>
				</footer>
			)}
		</article>
	);
}
