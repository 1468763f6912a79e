import { useSignal } from "@preact/signals";
import { Check, Copy, type IconNode } from "lucide";
import { type ComponentChildren, h } from "preact";
import { count, duration, sentence, tokenCount } from "./format";
import { type Active, stage } from "./status";

export function Icon({ of }: { of: IconNode }) {
	return (
		<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
			{of.map(([tag, attributes]) => h(tag, attributes))}
		</svg>
	);
}

export function IconButton({ icon, label, onClick }: { icon: IconNode; label: string; onClick: () => void }) {
	return (
		<button type="button" class="quiet" aria-label={label} title={label} onClick={onClick}>
			<Icon of={icon} />
		</button>
	);
}

type NoticeProps = {
	text: string;
	urgent?: boolean;
	actions?: Record<string, () => void>;
	children?: ComponentChildren;
};

export function Notice({ text, urgent, actions = {}, children }: NoticeProps) {
	return (
		<div class={urgent ? "notice urgent" : "notice"}>
			<p role={urgent ? "alert" : "status"}>{text}</p>
			{children}
			{Object.entries(actions).map(([label, act]) => (
				<button key={label} type="button" onClick={act}>
					{label}
				</button>
			))}
		</div>
	);
}

async function copy(text: string): Promise<void> {
	if (navigator.clipboard) return navigator.clipboard.writeText(text);
	// Plain HTTP from another machine, as on a phone, has only the older interface.
	const fill = (event: ClipboardEvent): void => {
		event.clipboardData?.setData("text/plain", text);
		event.preventDefault();
	};
	document.addEventListener("copy", fill);
	const copied = document.execCommand("copy");
	document.removeEventListener("copy", fill);
	if (!copied) throw new Error("the browser refused to copy");
}

export function CopyButton({ text, label }: { text: string; label: string }) {
	const outcome = useSignal("");
	const click = async (): Promise<void> => {
		outcome.value = await copy(text).then(
			() => "Copied",
			() => "Could not copy",
		);
		setTimeout(() => (outcome.value = ""), 2000);
	};
	return (
		<span class="copy">
			<span role="status">{outcome.value}</span>
			<IconButton icon={outcome.value === "Copied" ? Check : Copy} label={label} onClick={click} />
		</span>
	);
}

/** A line of text, above a bar if there is a total. */
export function Progress({ label, done = 0, total = 0 }: { label: string; done?: number; total?: number }) {
	return (
		<div class="progress">
			<span>{label}</span>
			{total > 0 && <progress aria-label={label} value={done} max={total} />}
		</div>
	);
}

export function RequestProgress({ request: r }: { request: Active }) {
	let label = sentence(r.stage);
	if (r.stage === stage.answering) return <Progress label={`${label}: ${tokenCount(r.generated)}`} />;
	if (r.stage === stage.loading) return <Progress label="Waiting for the model to load" />;
	if (r.stage === stage.queued) return <Progress label="Waiting in the queue" />;
	if (r.stage === stage.picture) {
		if (r.pictures > 1) label = `Reading picture ${r.picture} of ${r.pictures}`;
		return <Progress label={label} done={r.picture_done} total={1} />;
	}
	label += `: ${count(r.done)} of ${count(r.tokens)} tokens`;
	if (r.left_s > 0) label += `, about ${duration(Math.max(r.left_s, 1))} left`;
	return (
		<>
			<Progress label={label} done={r.done} total={r.tokens} />
			{r.rows_done < r.rows && (
				<Progress
					label={`From the drive: ${count(r.rows_done)} of ${count(r.rows)} rows`}
					done={r.rows_done}
					total={r.rows}
				/>
			)}
		</>
	);
}
