// The browser's storage. Each record is JSON with a version. One that can't be read is left as it is, and one that
// can't be written is held in memory; both are reported, and both are part of a backup.
import { signal } from "@preact/signals";
import * as v from "valibot";

const prefix = "strata.";
const version = 1;

/** The names of records that are damaged, or of another version. */
export const unreadable = signal<ReadonlySet<string>>(new Set());
/** The text of records that storage refused, by name. */
export const unsaved = signal<ReadonlyMap<string, string>>(new Map());

/** A browser that blocks site data throws at the mere mention of its storage. */
function storage(): Storage | undefined {
	try {
		return localStorage;
	} catch {
		return undefined;
	}
}

const names = (): string[] =>
	Object.keys(storage() ?? {})
		.filter((key) => key.startsWith(prefix))
		.map((key) => key.slice(prefix.length));

function clearReport(name: string): void {
	if (unreadable.peek().has(name)) unreadable.value = new Set([...unreadable.peek()].filter((other) => other !== name));
}

export function read<S extends v.GenericSchema>(name: string, schema: S): v.InferOutput<S> | undefined {
	const text = storage()?.getItem(prefix + name);
	clearReport(name);
	if (typeof text !== "string") return undefined;
	try {
		return v.parse(v.object({ version: v.literal(version), data: schema }), JSON.parse(text)).data;
	} catch {
		unreadable.value = new Set(unreadable.peek()).add(name);
		return undefined;
	}
}

const unsavedBut = (name: string) => [...unsaved.peek()].filter(([other]) => other !== name);

export function write(name: string, data: unknown): void {
	// It goes first, since by shrinking it may make room for the others.
	flush(new Map([[name, JSON.stringify({ version, data })], ...unsavedBut(name)]));
}

export function remove(name: string): void {
	if (!unreadable.peek().has(name)) storage()?.removeItem(prefix + name);
	flush(new Map(unsavedBut(name)));
}

/** Deletes the records that can't be read, which nothing else touches. */
export function discardUnreadable(): void {
	for (const name of unreadable.peek()) storage()?.removeItem(prefix + name);
	unreadable.value = new Set();
	flush(new Map(unsaved.peek()));
}

function flush(pending: Map<string, string>): void {
	for (const [name, text] of pending) {
		if (unreadable.peek().has(name)) continue;
		try {
			localStorage.setItem(prefix + name, text);
			pending.delete(name);
		} catch {
			// It stays pending, and is tried again with the next change.
		}
	}
	unsaved.value = pending;
}

/**
 * Calls back for each record whose name begins with kind, with the rest of the name: now, and when another tab writes or
 * removes it. What this tab has yet to save is not given up.
 */
export function follow(kind: string, changed: (id: string) => void): void {
	const check = (name: string): void => {
		if (name.startsWith(kind) && !unsaved.peek().has(name)) changed(name.slice(kind.length));
	};
	names().forEach(check);
	addEventListener("storage", ({ key }) => {
		if (key?.startsWith(prefix)) check(key.slice(prefix.length));
	});
	// A page that the Back button has revived may have missed changes, and would write over them.
	addEventListener("pageshow", ({ persisted }) => {
		if (persisted) names().forEach(check);
	});
}

const stored = (name: string): string => storage()?.getItem(prefix + name) ?? "null";

/** The text of every record, be it unsaved or unreadable. */
export const texts = (): string[] => [...unsaved.peek().values(), ...names().map(stored)];

/** Every record, for a backup. The unreadable ones are the text that they are. */
export function everything(): object {
	const readable = names().filter((name) => !unreadable.value.has(name));
	const all = [...readable.map((name) => [name, stored(name)] as const), ...unsaved.value];
	return {
		version,
		records: Object.fromEntries(all.map(([name, text]) => [name, parse(text)])),
		unreadable: Object.fromEntries([...unreadable.value].map((name) => [name, stored(name)])),
	};
}

function parse(text: string): unknown {
	try {
		return JSON.parse(text);
	} catch {
		return text;
	}
}

addEventListener("beforeunload", (event) => {
	if (unsaved.value.size > 0) event.preventDefault();
});
