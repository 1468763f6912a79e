// The server's state, polled from /status. A field that a server lacks reads as zero or empty.
import { computed, signal } from "@preact/signals";
import * as v from "valibot";
import { apiKey, Refusal, request, setKey } from "./api";

const pollMs = 1000;
/** Longer than a machine with every core busy takes to answer. */
const patienceMs = 10_000;

const number = v.nullish(v.number(), 0);
const text = v.nullish(v.string(), "");
const list = <E extends v.ObjectEntries>(entries: E) => v.nullish(v.array(v.object(entries)), []);
const group = <E extends v.ObjectEntries>(entries: E) => v.pipe(v.nullish(v.unknown(), {}), v.object(entries));

const Status = v.object({
	status: v.string(),
	version: text,
	uptime_s: number,
	device: text,
	model: group({
		name: text,
		path: text,
		context: number,
		pictures: v.nullish(v.boolean(), false),
		weight_bytes: number,
		loaded_bytes: number,
	}),
	engine: group({ restarts: number }),
	requests: group({
		running: number,
		queued: number,
		active: list({
			id: number,
			stage: text,
			done: number,
			tokens: number,
			generated: number,
			rows_done: number,
			rows: number,
			left_s: number,
			picture: number,
			pictures: number,
			picture_done: number,
		}),
		recent: list({
			api: text,
			started: number,
			status: number,
			prompt_tokens: number,
			cached_tokens: number,
			generated_tokens: number,
			first_token_s: number,
			prompt_tps: number,
			decode_tps: number,
			error: text,
		}),
		refused: list({ api: text, started: number, status: number, error: text }),
	}),
	tokens: group({ prompt: number, cached: number, generated: number }),
	experts: group({ vram_hits: number, vram_misses: number }),
	speculation: group({ drafted: number, accepted: number }),
	waits: list({ kind: text, stage: text, unit: text, done: number, total: number }),
	table: group({ mode: text, reads: number, reads_per_s: number, bytes: number, bytes_in_ram: number }),
	cache: group({ saves: number, ram_bytes: number, disk_bytes: number }),
	plan: list({ name: text, vram_bytes: number, ram_bytes: number, disk_bytes: number }),
});
export type Status = v.InferOutput<typeof Status>;
export type Active = Status["requests"]["active"][number];

/** The stages of an active request. */
export const stage = {
	loading: "loading",
	queued: "queued",
	picture: "reading a picture",
	reading: "reading the prompt",
	answering: "answering",
};

/** The outcome of a poll, and the key that it was made with. */
export type Poll = { key: string; status?: Status; refusal?: Refusal };

export const poll = signal<Poll | undefined>(undefined);
export const status = computed(() => poll.value?.status);

/** The engine's restarts when the model was last at rest. A load that adds none to them is no restart. */
let settledRestarts = 0;

export const phase = computed(() => {
	if (!poll.value) return "connecting";
	const { status, refusal } = poll.value;
	if (refusal?.status === 401) return "locked";
	if (refusal?.status === 403) return "refused";
	if (!status) return "offline";
	if (status.status === "ok") return "ready";
	if (status.status === "unloaded") return "unloaded";
	if (status.status === "draining") return "stopping";
	return status.engine.restarts > settledRestarts ? "restarting" : "loading";
});

async function ask(): Promise<Poll> {
	const key = apiKey.value;
	try {
		const response = await request("status", AbortSignal.timeout(patienceMs));
		return { key, status: v.parse(Status, await response.json()) };
	} catch (error) {
		return { key, refusal: error instanceof Refusal ? error : undefined };
	}
}

let wake = (): void => {};

let polls = 0;
let newestShown = 0;

/** Shows the server's state as it is now. An answer that a later one has overtaken is dropped. */
export async function pollNow(): Promise<void> {
	const number = ++polls;
	const outcome = await ask();
	if (number < newestShown) return;
	newestShown = number;
	if (outcome.status && outcome.status.status !== "loading") settledRestarts = outcome.status.engine.restarts;
	poll.value = outcome;
}

/** Polls at once, with a new key. */
export function signIn(key: string, remember: boolean): void {
	setKey(key, remember);
	wake();
}

/** Polls for as long as the page is open, but not with a refused key: each refusal is a line in the server's log. */
export async function keepPolling(): Promise<never> {
	for (;;) {
		await pollNow();
		if (poll.value?.key !== apiKey.value) continue;
		await new Promise<void>((resolve) => {
			wake = resolve;
			if (phase.value !== "locked") setTimeout(resolve, pollMs);
		});
	}
}
