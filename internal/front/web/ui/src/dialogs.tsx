import { X } from "lucide";
import type { ComponentChildren, TargetedEvent } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { apiKey } from "./api";
import { configure, settings } from "./settings";
import { poll, signIn, status } from "./status";
import { backUp } from "./store";
import { IconButton } from "./widgets";

type Props = { title: string; kind: string; closed: () => void; children: ComponentChildren };

/** A modal dialog, for which the browser handles the focus and Escape. */
export function Dialog({ title, kind, closed, children }: Props) {
	const dialog = useRef<HTMLDialogElement>(null);
	useLayoutEffect(() => dialog.current?.showModal(), []);
	return (
		<dialog ref={dialog} class={kind} aria-label={title} closedby="any" onClose={closed}>
			<header>
				<h2>{title}</h2>
				<IconButton icon={X} label="Close" onClick={() => dialog.current?.close()} />
			</header>
			{children}
		</dialog>
	);
}

function Choice({ name, label, options }: { name: "effort" | "theme"; label: string; options: string[][] }) {
	return (
		<label>
			{label}
			<select name={name} value={settings.value[name]} onChange={(e) => configure({ [name]: e.currentTarget.value })}>
				{options.map(([value, text]) => (
					<option key={value} value={value}>
						{text}
					</option>
				))}
			</select>
		</label>
	);
}

type AmountProps = {
	name: "temperature" | "maxTokens";
	label: string;
	hint: string;
	min: number;
	step: number | "any";
};

function Amount({ name, label, hint, min, step }: AmountProps) {
	const change = ({ currentTarget: input }: TargetedEvent<HTMLInputElement>): void => {
		if (input.checkValidity()) configure({ [name]: input.value === "" ? null : input.valueAsNumber });
	};
	const initial = String(settings.value[name] ?? "");
	return (
		<label>
			{label}
			<input
				name={name}
				type="number"
				min={min}
				step={step}
				placeholder={hint}
				defaultValue={initial}
				onInput={change}
				onChange={(event) => event.currentTarget.reportValidity()}
			/>
		</label>
	);
}

const efforts = Object.entries({ "": "Model's default", none: "Off", low: "Low", medium: "Medium", high: "High" });
const themes = Object.entries({ "": "System", light: "Light", dark: "Dark" });

export function SettingsDialog({ closed }: { closed: () => void }) {
	return (
		<Dialog title="Settings" kind="settings" closed={closed}>
			<label class="wide">
				System message
				<textarea
					name="system"
					rows={4}
					placeholder="Instructions for every chat"
					value={settings.value.system}
					onInput={(event) => configure({ system: event.currentTarget.value })}
				/>
			</label>
			<Choice name="effort" label="Reasoning" options={efforts} />
			<Amount name="temperature" label="Temperature" hint="Model's default" min={0} step="any" />
			<Amount name="maxTokens" label="Most tokens in an answer" hint="No limit" min={1} step={1} />
			<Choice name="theme" label="Theme" options={themes} />
			<footer class="wide">
				<button type="button" onClick={backUp}>
					Download all chats
				</button>
				{apiKey.value && (
					<button type="button" onClick={() => signIn("", false)}>
						Forget the API key
					</button>
				)}
				<span>
					Strata {status.value?.version} ·{" "}
					<a href="assets/licenses.txt" target="_blank" rel="noreferrer">
						Licences
					</a>
				</span>
			</footer>
		</Dialog>
	);
}

export function KeyForm() {
	const input = useRef<HTMLInputElement>(null);
	useLayoutEffect(() => input.current?.focus(), []);
	const submit = (event: TargetedEvent<HTMLFormElement>): void => {
		event.preventDefault();
		const form = new FormData(event.currentTarget);
		signIn(String(form.get("key")).trim(), form.has("remember"));
	};
	const refused = apiKey.value !== "" && poll.value?.key === apiKey.value;
	return (
		<form class="card unlock" onSubmit={submit}>
			<h2>This server needs its API key</h2>
			<p class="note">
				It was started with <code>--api-key</code> or <code>STRATA_API_KEY</code>.
			</p>
			<label>
				API key
				<input ref={input} name="key" type="password" autocomplete="current-password" required />
			</label>
			<label class="check">
				<input name="remember" type="checkbox" /> Remember it in this browser
			</label>
			{refused && (
				<p class="failure" role="alert">
					The server did not accept that key.
				</p>
			)}
			<button type="submit" class="primary">
				Connect
			</button>
		</form>
	);
}
