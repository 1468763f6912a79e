import { useSignal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { Dialog } from "../dialogs";
import { describe, fileSize } from "../format";
import { ServerNotices } from "../notices";
import { phase, status } from "../status";
import { type Choice, changing, load, localModels, switchTo, unload } from "./change";

const canChange = (): boolean => !changing.value && (phase.value === "ready" || phase.value === "unloaded");

export function LoadButton() {
	const unloaded = phase.value === "unloaded";
	return (
		<button
			type="button"
			class="load"
			title={unloaded ? "Load the model now" : "Free the model's RAM and VRAM until the next message"}
			disabled={!canChange()}
			onClick={unloaded ? load : unload}
		>
			{unloaded ? "Load" : "Unload"}
		</button>
	);
}

function Row({ of: { name, bytes, current } }: { of: Choice }) {
	return (
		<li aria-current={current}>
			<span>{name}</span>
			<span class="note">{fileSize(bytes)}</span>
			{current ? (
				<LoadButton />
			) : (
				<button type="button" aria-label={`Switch to ${name}`} disabled={!canChange()} onClick={() => switchTo(name)}>
					Switch
				</button>
			)}
		</li>
	);
}

export function ModelsDialog({ closed }: { closed: () => void }) {
	const choices = useSignal<Choice[] | undefined>(undefined);
	const fault = useSignal("");
	// Any client may switch, so the list follows the status.
	useEffect(() => {
		const stale = new AbortController();
		localModels(stale.signal).then(
			(models) => {
				choices.value = models;
				fault.value = "";
			},
			(error) => {
				if (!stale.signal.aborted) fault.value = error instanceof TypeError ? "no connection" : describe(error);
			},
		);
		return () => stale.abort();
	}, [phase.value, status.value?.model.name, status.value?.model.path, changing.value]);
	return (
		<Dialog title="Models on this PC" kind="models" closed={closed}>
			<ServerNotices />
			{fault.value && (
				<p class="failure" role="alert">
					The models can't be listed: {fault.value}
				</p>
			)}
			{!choices.value && !fault.value && <p class="note">Looking for models…</p>}
			<ul>
				{choices.value?.map((choice) => (
					<Row key={choice.name} of={choice} />
				))}
			</ul>
			<p class="note">
				A switch applies to every client of this server. <code>strata pull</code>, in a terminal, gets more models.
			</p>
		</Dialog>
	);
}
