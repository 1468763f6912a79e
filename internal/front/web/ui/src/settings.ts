import { effect, signal } from "@preact/signals";
import * as v from "valibot";
import * as store from "./store";

/** An empty string or null leaves the choice to the model. */
const Settings = v.object({
	system: v.optional(v.string(), ""),
	effort: v.optional(v.string(), ""),
	temperature: v.nullish(v.number(), null),
	maxTokens: v.nullish(v.number(), null),
	theme: v.optional(v.string(), ""),
});
export type Settings = v.InferOutput<typeof Settings>;

/** The highest limit on an answer that is sent. No context is as long. */
export const mostTokens = 1_000_000_000;

const load = (): Settings => store.read("settings", Settings) ?? v.parse(Settings, {});

export const settings = signal(load());

export function configure(change: Partial<Settings>): void {
	settings.value = { ...settings.value, ...change };
	store.write("settings", settings.value);
}

store.follow("settings", () => (settings.value = load()));

effect(() => {
	document.documentElement.dataset.theme = settings.value.theme;
});
