// Figures as the page shows them. An unknown one is a dash.

export const none = "–";

export const count = (n: number): string => Math.round(n).toLocaleString("en");

export const tokenCount = (n: number): string => `${count(n)} ${n === 1 ? "token" : "tokens"}`;

export function rate(n: number | null): string {
	if (n === null) return none;
	return n >= 100 || n === 0 ? count(n) : n.toFixed(1);
}

export const percent = (n: number | null): string => (n === null ? none : `${Math.floor(n)}%`);

export function bytes(n: number): string {
	const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
	const scaled = n / 1024 ** power;
	return `${scaled.toFixed(power === 0 || scaled >= 100 ? 0 : 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** As downloads are counted, and as `strata models` shows them. */
export function fileSize(n: number): string {
	const power = Math.min(Math.floor(Math.log10(Math.max(n, 1)) / 3), 4);
	const scaled = n / 1000 ** power;
	return `${scaled.toFixed(power === 0 || scaled >= 100 ? 0 : 1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds: number): string {
	const s = Math.round(seconds);
	if (s < 60) return `${s} s`;
	if (s < 3600) return `${Math.floor(s / 60)} min ${s % 60} s`;
	return `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
}

export const sentence = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export const describe = (error: unknown): string => (error instanceof Error ? error.message : String(error));
