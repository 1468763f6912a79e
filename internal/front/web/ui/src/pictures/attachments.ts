// The pictures that have been attached and not sent, one record for each chat. A new chat's id is empty.
import { signal } from "@preact/signals";
import * as v from "valibot";
import { newID } from "../chat/history";
import { bytes, describe } from "../format";
import { status } from "../status";
import * as store from "../store";
import { add, Picture, release, retain } from "./files";
import { prepare } from "./prepare";

/** In base64 these take 88 of a request's 96 MiB, which leaves room for the longest text. */
export const mostSentBytes = 66 << 20;
const mostInAMessage = 32;

const prefix = "attached.";
const lists = signal<ReadonlyMap<string, Picture[]>>(new Map());

export const attached = (id: string): Picture[] => lists.value.get(id) ?? [];

export const totalBytes = (pictures: Picture[]): number => pictures.reduce((sum, p) => sum + p.bytes, 0);

export function setAttached(id: string, pictures: Picture[]): void {
	const before = attached(id);
	if (before.length + pictures.length === 0) return;
	lists.value = new Map(lists.value).set(id, pictures);
	if (pictures.length > 0) store.write(prefix + id, pictures);
	else store.remove(prefix + id);
	void release(before.filter((picture) => !pictures.includes(picture)));
}

/** Puts pictures in a chat's box, before those that are there. */
export function prependAttached(id: string, pictures: Picture[]): void {
	setAttached(id, [...pictures, ...attached(id).filter((other) => !pictures.some((p) => p.id === other.id))]);
	void retain(pictures);
}

/** The name of the model, if it is known to take no pictures. */
export function blindModel(): string | undefined {
	const model = status.value?.model;
	return model?.name && !model.pictures ? model.name : undefined;
}

/** How many files are still being read. */
export const preparing = signal(0);
/** A sentence for each file that was turned away. */
export const refusals = signal<string[]>([]);

async function attachOne(id: string, file: File, name: string): Promise<void> {
	if (attached(id).length >= mostInAMessage) throw new Error(`is left out: a message takes ${mostInAMessage} pictures`);
	const { blob, width, height } = await prepare(file);
	if (totalBytes(attached(id)) + blob.size > mostSentBytes) {
		throw new Error(`is left out: a message takes ${bytes(mostSentBytes)} of pictures`);
	}
	const picture = { id: newID(), name, bytes: blob.size, width, height };
	await add(picture.id, blob);
	setAttached(id, [...attached(id), picture]);
}

/** Files are read one at a time, which keeps their order and bounds the memory. */
let last = Promise.resolve();

export function attach(id: string, files: File[]): void {
	if (files.length === 0) return;
	const blind = blindModel();
	if (blind) {
		refusals.value = [`${blind} takes no pictures. Switch to a model that does, or start the server with --mmproj.`];
		return;
	}
	if (preparing.value === 0) refusals.value = [];
	for (const file of files) {
		const name = file.name.slice(0, 200) || "picture";
		preparing.value++;
		last = last
			.then(() => attachOne(id, file, name))
			.catch((error) => {
				refusals.value = [...refusals.value, `“${name}” ${describe(error)}.`];
			})
			.finally(() => preparing.value--);
	}
}

store.follow(prefix, (id) => {
	lists.value = new Map(lists.value).set(id, store.read(prefix + id, v.array(Picture)) ?? []);
});
