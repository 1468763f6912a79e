// Unloading, loading and switching the server's model.
import { signal } from "@preact/signals";
import * as v from "valibot";
import { request } from "../api";
import { borrowConnection } from "../chat/runs";
import { describe, sentence } from "../format";
import { pollNow } from "../status";

/** What this tab has asked for and is waiting for, as a sentence. */
export const changing = signal("");
/** Why the last change failed. */
export const changeFailure = signal("");

const lost = "the connection to the server was lost, so the outcome is unknown";

async function change(path: string, body: object, doing: string, failed: string): Promise<void> {
	if (changing.value) return;
	changing.value = doing;
	changeFailure.value = "";
	try {
		// A load takes minutes, so there is no time limit.
		await borrowConnection(async () => (await request(path, null, body)).arrayBuffer());
	} catch (error) {
		changeFailure.value = error instanceof TypeError ? sentence(lost) : `${failed}: ${describe(error)}`;
	}
	await pollNow();
	changing.value = "";
}

export const unload = (): Promise<void> =>
	change("unload", {}, "Unloading the model. Answers under way finish first.", "Unloading failed");

export const load = (): Promise<void> => change("load", {}, "Loading the model.", "Loading failed");

export const switchTo = (model: string): Promise<void> =>
	change("load", { model }, `Switching to ${model}. Answers under way finish first.`, `The switch to ${model} failed`);

const Choices = v.object({ models: v.array(v.object({ name: v.string(), bytes: v.number(), current: v.boolean() })) });
export type Choice = v.InferOutput<typeof Choices>["models"][number];

export async function localModels(signal: AbortSignal): Promise<Choice[]> {
	const response = await request("models/local", signal);
	return v.parse(Choices, await response.json()).models;
}
