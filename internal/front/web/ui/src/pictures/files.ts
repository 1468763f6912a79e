// The pictures' bytes. They are too large for localStorage, so they go in IndexedDB, and records there name them by id.
// A picture is stored before any record names it, and deleted after the last one has ceased to.
import { signal } from "@preact/signals";
import * as idb from "idb-keyval";
import * as v from "valibot";
import * as store from "../store";

export const Picture = v.object({
	id: v.string(),
	name: v.string(),
	bytes: v.number(),
	width: v.number(),
	height: v.number(),
});
export type Picture = v.InferOutput<typeof Picture>;

/** The formats that the server reads. None of them can hold a script. */
export const formats = ["image/png", "image/jpeg", "image/webp", "image/gif", "image/bmp"] as const;

/** It has an ArrayBuffer, since Safari's private windows store no Blob. */
const Stored = v.object({
	version: v.literal(1),
	added: v.number(),
	type: v.picklist(formats),
	data: v.instance(ArrayBuffer),
});

/** Another tab may have yet to save the record that names a younger picture. */
const orphanMs = 24 * 3600 * 1000;

const database = idb.createStore("strata", "pictures");

/** Every picture that this tab has seen, so that undoing a deletion can store it again. */
const seen = new Map<string, Blob>();

/** The ids of pictures that storage refused. */
export const unstored = signal<ReadonlySet<string>>(new Set());

function setUnstored(id: string, refused: boolean): void {
	const next = new Set(unstored.peek());
	if (refused) next.add(id);
	else next.delete(id);
	unstored.value = next;
}

let last: Promise<unknown> = Promise.resolve();

/** Changes take turns, or an undo could overtake its deletion. One that fails leaves things as they were. */
function inTurn(change: () => Promise<void>): Promise<void> {
	const done = last.then(change).catch(() => {});
	last = done;
	return done;
}

async function stored(id: string): Promise<v.InferOutput<typeof Stored> | undefined> {
	try {
		return v.parse(Stored, await idb.get(id, database));
	} catch {
		return undefined;
	}
}

/** Returns nothing if the browser no longer has the picture. */
export async function read(id: string): Promise<Blob | undefined> {
	const record = seen.has(id) ? undefined : await stored(id);
	if (record) seen.set(id, new Blob([record.data], { type: record.type }));
	return seen.get(id);
}

async function put(id: string): Promise<void> {
	const blob = seen.get(id);
	if (!blob) return;
	try {
		await idb.set(id, { version: 1, added: Date.now(), type: blob.type, data: await blob.arrayBuffer() }, database);
		setUnstored(id, false);
	} catch {
		setUnstored(id, true);
	}
}

async function putUnstored(): Promise<void> {
	for (const id of unstored.peek()) await put(id);
}

export function add(id: string, blob: Blob): Promise<void> {
	seen.set(id, blob);
	return inTurn(() => put(id));
}

/** Stores again those of the pictures that were deleted, and any that storage refused. */
export function retain(pictures: Picture[]): Promise<void> {
	return inTurn(async () => {
		await putUnstored();
		if (pictures.length === 0) return;
		const present = new Set(await ids());
		for (const { id } of pictures) if (!present.has(id)) await put(id);
	});
}

/** Deletes those of the pictures that no record names. */
export function release(pictures: Picture[]): Promise<void> {
	return inTurn(async () => {
		for (const { id } of pictures) await read(id);
		const named = namedIDs();
		for (const { id } of pictures.filter(({ id }) => seen.has(id) && !named.has(id))) {
			if (unstored.peek().has(id)) setUnstored(id, false);
			else await idb.del(id, database);
		}
		await putUnstored();
	});
}

async function ids(): Promise<string[]> {
	try {
		return (await idb.keys(database)).map(String);
	} catch {
		return [];
	}
}

/** The pictures that some record names. Its text is searched, so that a damaged one keeps its pictures too. */
export const namedIDs = (): Set<string> =>
	new Set(store.texts().flatMap((text) => Array.from(text.matchAll(/"id":\s*"(\w+)/g), ([, id = ""]) => id)));

export function dataURL(blob: Blob): Promise<string> {
	return new Promise((resolve, reject) => {
		const reader = new FileReader();
		reader.onload = () => resolve(String(reader.result));
		reader.onerror = () => reject(reader.error);
		reader.readAsDataURL(blob);
	});
}

// A page that was closed at the wrong moment has left its pictures behind.
void inTurn(async () => {
	const present = await ids();
	const named = namedIDs();
	for (const id of present) {
		const record = named.has(id) ? undefined : await stored(id);
		if (record && record.added < Date.now() - orphanMs) await idb.del(id, database);
	}
});

addEventListener("beforeunload", (event) => {
	if (unstored.value.size > 0) event.preventDefault();
});
