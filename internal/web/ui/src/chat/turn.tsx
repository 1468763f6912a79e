import { useSignal } from "@preact/signals";
import { ChevronRight, RefreshCw } from "lucide";
import { count, rate, sentence } from "../format";
import { type Active, stage } from "../status";
import { CopyButton, Icon, IconButton, Progress, RequestProgress } from "../widgets";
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

type AnswerProps = { message: Message; live: boolean; progress?: Active; retry?: () => void };

export function Answer({ message, live, progress, retry }: AnswerProps) {
	const { content, reasoning, error } = message;
	const reading = progress && progress.stage !== stage.answering;
	return (
		<article class="answer" aria-label="Model" aria-busy={live}>
			{reasoning && <Reasoning text={reasoning} thinking={live && !content} />}
			<Markdown text={content} />
			{live && !content && !reasoning && (
				<div class={reading ? "" : "busy"}>
					{reading ? <RequestProgress request={progress} /> : <Progress label="Waiting for the model…" />}
				</div>
			)}
			{error && <p class="failure">{sentence(error)}</p>}
			{!live && (
				<footer>
					{content && <CopyButton text={content} label="Copy the answer" />}
					{retry && <IconButton icon={RefreshCw} label="Retry" onClick={retry} />}
					<span>{summary(message)}</span>
				</footer>
			)}
		</article>
	);
}
