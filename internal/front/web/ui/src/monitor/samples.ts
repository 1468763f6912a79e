// The figures that are charted, worked out from one poll to the next. They are gathered while the chat is open too.
import { signal } from "@preact/signals";
import { type Active, poll, type Status, stage } from "../status";

export const spanSeconds = 180;

/** null is a gap: the server was away, or there was nothing to measure. */
export type Sample = { time: number } & Record<Figure, number | null>;
export type Figure = "prompt" | "decode" | "hits" | "reads";

export const samples = signal<Sample[]>([]);

export const reading = (s?: Status): Active[] => s?.requests.active.filter((r) => r.stage === stage.reading) ?? [];

const sum = (numbers: number[]): number => numbers.reduce((a, b) => a + b, 0);
const share = (part: number, whole: number): number | null => (whole > 0 ? (100 * part) / whole : null);

function measure(time: number, seconds: number, now?: Status, before?: Status): Sample {
	const prompts = reading(now);
	const prompt = share(sum(prompts.map((r) => r.done)), sum(prompts.map((r) => r.tokens)));
	// Totals may start again with the engine, or with the server.
	if (!now || !before || now.uptime_s < before.uptime_s || now.engine.restarts !== before.engine.restarts) {
		return { time, prompt, decode: null, hits: null, reads: null };
	}
	const gain = (total: (s: Status) => number): number => Math.max(total(now) - total(before), 0);
	const hits = gain((s) => s.experts.vram_hits);
	return {
		time,
		prompt,
		decode: gain((s) => s.tokens.generated) / seconds,
		hits: share(hits, hits + gain((s) => s.experts.vram_misses)),
		reads: now.table.bytes > 0 ? gain((s) => s.table.reads) / seconds : null,
	};
}

let previous: Status | undefined;
poll.subscribe((latest) => {
	if (!latest) return;
	const time = performance.now() / 1000;
	const kept = samples.peek().filter((s) => s.time > time - spanSeconds);
	const last = kept.at(-1);
	samples.value = [...kept, measure(time, time - (last?.time ?? 0), latest.status, last && previous)];
	previous = latest.status;
});
