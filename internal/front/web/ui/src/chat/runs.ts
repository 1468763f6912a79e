// The answers that are under way, in this tab and in the browser's others. Tabs tell each other on a channel: Web Locks
// would be simpler, but are missing over plain HTTP.
import { computed, effect, type Signal, signal } from "@preact/signals";
import type { Active } from "../status";
import { newID } from "./history";

/** A browser opens six connections to a server, over all its tabs. One is left for the status and for a reload. */
export const mostAtOnce = 5;
const askMs = 1000;
/** A tab that leaves so many questions unanswered has crashed or is frozen. */
const mostMissed = 5;

/** What an answer waits for: a connection, its first token, or work that the server reports. */
export type Wait = "connection" | "model" | Active;
export type Run = { started: number; wait: Signal<Wait | undefined>; stop: () => void; save: () => void };

/** This tab's answers, by chat. */
export const running = signal<ReadonlyMap<string, Run>>(new Map());

/** When each of a tab's answers started, by chat. */
type Starts = ReadonlyMap<string, number>;
type Note = { kind: "ask" } | { kind: "stop"; id: string } | { kind: "report"; tab: string; starts: Starts };

const otherTabs = signal<{ tab: string; starts: Starts; missed: number }[]>([]);
export const elsewhere = computed<Starts>(() => new Map(otherTabs.value.flatMap(({ starts }) => [...starts])));

const thisTab = newID();
const channel = new BroadcastChannel("strata");
const post = (note: Note): void => channel.postMessage(note);

function report(): void {
	const starts = new Map([...running.value].map(([id, run]) => [id, run.started]));
	post({ kind: "report", tab: thisTab, starts });
}

/** Stops a chat's answer, in whichever tab it is. */
export function stop(id: string): void {
	running.value.get(id)?.stop();
	if (elsewhere.value.has(id)) post({ kind: "stop", id });
}

const allStarts = (): number[] => [
	...elsewhere.value.values(),
	...Array.from(running.value.values(), (run) => run.started),
];

async function until(condition: () => boolean): Promise<void> {
	let dispose = (): void => {};
	await new Promise<void>((resolve) => {
		dispose = effect(() => {
			if (condition()) resolve();
		});
	});
	dispose();
}

/** Connections that this tab's other long requests hold. */
const borrowed = signal(0);

/** Waits until an answer may have a connection, or is over. Going by age, tabs agree on the order. */
export const awaitConnection = (id: string): Promise<void> =>
	until(() => {
		const started = running.value.get(id)?.started ?? 0;
		return allStarts().filter((other) => other < started).length + borrowed.value < mostAtOnce;
	});

/** Makes a long request in an answer's place, once those that are under way leave one. */
export async function borrowConnection(use: () => Promise<unknown>): Promise<void> {
	const asked = Date.now();
	borrowed.value++;
	try {
		await until(() => allStarts().filter((started) => started < asked).length < mostAtOnce);
		await use();
	} finally {
		borrowed.value--;
	}
}

channel.onmessage = ({ data: note }: MessageEvent<Note>): void => {
	if (note.kind === "stop") running.value.get(note.id)?.stop();
	if (note.kind === "ask" && running.value.size > 0) {
		// The tab that asks shows what is stored, and this one's timers are slowed while it is hidden.
		for (const run of running.value.values()) run.save();
		report();
	}
	if (note.kind === "report") {
		const rest = otherTabs.value.filter(({ tab }) => tab !== note.tab);
		otherTabs.value = note.starts.size > 0 ? [...rest, { ...note, missed: 0 }] : rest;
	}
};

effect(report);
post({ kind: "ask" });
setInterval(() => {
	if (otherTabs.value.length === 0) return;
	otherTabs.value = otherTabs.value.map((t) => ({ ...t, missed: t.missed + 1 })).filter((t) => t.missed <= mostMissed);
	post({ kind: "ask" });
}, askMs);
