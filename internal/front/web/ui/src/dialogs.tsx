import { useSignal } from "@preact/signals";
import { X } from "lucide";
import type { ComponentChildren, TargetedEvent, TargetedMouseEvent } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { apiKey } from "./api";
import { backUp } from "./backup";
import { count } from "./format";
import { configure, mostTokens, settings } from "./settings";
import { poll, signIn, status } from "./status";
import { IconButton } from "./widgets";

type Props = { title: string; kind: string; closed: () => void; children: ComponentChildren };

/** A modal dialog, for which the browser handles the focus and Escape. */
export function Dialog({ title, kind, closed, children }: Props) {
	const dialog = useRef<HTMLDialogElement>(null);
	useLayoutEffect(() => dialog.current?.showModal(), []);
	// The browser's own light dismissal would take the second half of the double click that opened the dialog.
	const pressedOutside = useRef(false);
	const press = ({ x, y, target, currentTarget }: TargetedMouseEvent<HTMLDialogElement>): void => {
		const box = currentTarget.getBoundingClientRect();
		pressedOutside.current =
			target === currentTarget && (x < box.left || x > box.right || y < box.top || y > box.bottom);
	};
	const click = ({ target, currentTarget }: TargetedMouseEvent<HTMLDialogElement>): void => {
		if (target === currentTarget && pressedOutside.current) currentTarget.close();
	};
	return (
		// biome-ignore lint/a11y/useKeyWithClickEvents: the key is Escape
		<dialog ref={dialog} class={kind} aria-label={title} onMouseDown={press} onClick={click} onClose={closed}>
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

/** The settings that are numbers. A browser's own number field drops what it doesn't like, such as a comma. */
const amounts = {
	temperature: {
		label: "Temperature",
		empty: "Model's default",
		keyboard: "decimal",
		pattern: /^(\d+[.,]?\d*|[.,]\d+)(e-\d+)?$/,
		range: [0, 100],
		wanted: "a number from 0 to 100, such as 0.7",
	},
	maxTokens: {
		label: "Most tokens in an answer",
		empty: "No limit",
		keyboard: "numeric",
		pattern: /^\d+$/,
		range: [1, mostTokens],
		wanted: `a whole number from 1 to ${count(mostTokens)}, in digits alone`,
	},
} as const;

/** Returns null for an empty field, and undefined for a wrong one. */
function readAmount(name: keyof typeof amounts, text: string): number | null | undefined {
	if (text.trim() === "") return null;
	const { pattern, range } = amounts[name];
	const value = Number(text.replace(",", "."));
	return pattern.test(text.trim()) && value >= range[0] && value <= range[1] ? value : undefined;
}

function Amount({ name }: { name: keyof typeof amounts }) {
	const { label, empty, keyboard, wanted } = amounts[name];
	const value = settings.value[name];
	const typed = useSignal<string | undefined>(undefined);
	// Wrong text brings back the value from before the typing. Or 1.5 would leave the 1 that it began with.
	const before = useRef(value);
	const type = ({ currentTarget: input }: TargetedEvent<HTMLInputElement>): void => {
		const read = readAmount(name, input.value);
		typed.value = input.value;
		configure({ [name]: read === undefined ? before.current : read });
	};
	const text = typed.value ?? String(value ?? "");
	const wrong = readAmount(name, text) === undefined;
	return (
		<div class="field">
			<label>
				{label}
				<input
					name={name}
					inputMode={keyboard}
					autocomplete="off"
					placeholder={empty}
					value={text}
					aria-invalid={wrong}
					aria-describedby={wrong ? `${name}-fault` : undefined}
					onFocus={() => (before.current = value)}
					onInput={type}
				/>
			</label>
			{wrong && (
				<p id={`${name}-fault`} class="failure" role="alert">
					Enter {wanted}. In use: {value ?? empty.toLowerCase()}.
				</p>
			)}
		</div>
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
			<Amount name="temperature" />
			<Amount name="maxTokens" />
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
