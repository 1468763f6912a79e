// Requests to the server. Paths are relative, so that a proxy may put the page under a path of its own.
import { signal } from "@preact/signals";

/** Outside the store's prefix, which keeps the key out of backups. */
const keyName = "strata-api-key";

function storedKey(): string {
	try {
		return sessionStorage.getItem(keyName) ?? localStorage.getItem(keyName) ?? "";
	} catch {
		return "";
	}
}

export const apiKey = signal(storedKey());

/** Keeps the key for this tab, or if remember is set for this browser. An empty key is forgotten. */
export function setKey(key: string, remember: boolean): void {
	apiKey.value = key;
	try {
		sessionStorage.removeItem(keyName);
		localStorage.removeItem(keyName);
		if (key) (remember ? localStorage : sessionStorage).setItem(keyName, key);
	} catch {
		// The page asks again when it is next opened.
	}
}

/** The server's refusal, in its own words. */
export class Refusal extends Error {
	constructor(
		readonly status: number,
		message: string,
		readonly code?: string,
	) {
		super(message);
	}
}

/** Sends a GET, or a POST if there is a body, and throws unless it succeeds. */
export async function request(path: string, signal: AbortSignal | null, body?: object): Promise<Response> {
	const headers = new Headers({ "Content-Type": "application/json" });
	// A header is bytes, and the server compares them with its key's UTF-8.
	const key = String.fromCharCode(...new TextEncoder().encode(apiKey.value));
	if (key) headers.set("Authorization", `Bearer ${key}`);
	const method = body ? "POST" : "GET";
	const response = await fetch(path, { method, headers, signal, cache: "no-store", body: JSON.stringify(body) });
	if (response.ok) return response;
	const error = (await response.json().catch(() => null))?.error;
	throw new Refusal(response.status, String(error?.message ?? `the server answered ${response.status}`), error?.code);
}
