// Checks a file, and makes of it a picture that the server reads. An error's message is a clause about the file.
import { bytes, count } from "../format";
import type { formats } from "./files";

const mostFileBytes = 64 << 20;
/** The server's own limit. */
const mostPixels = 128_000_000;
/** Each message sends all of its chat's pictures, in one request. So a larger file than this is compressed again. */
const mostKeptBytes = 4 << 20;
/** A 4K screen's, and eight times what the model is shown by default. */
const mostKeptPixels = 3840 * 2160;
/** No browser's canvas is longer. */
const mostSide = 16384;

const signatures: Record<(typeof formats)[number], RegExp> = {
	"image/png": /^\x89PNG/,
	"image/jpeg": /^\xff\xd8\xff/,
	"image/webp": /^RIFF.{4}WEBP/s,
	"image/gif": /^GIF8[79]a/,
	"image/bmp": /^BM.{4}\0{4}/s,
};

/** Goes by the content, since names lie. */
async function formatOf(file: Blob): Promise<string | undefined> {
	const start = await file.slice(0, 16).arrayBuffer();
	const text = String.fromCharCode(...new Uint8Array(start));
	return Object.entries(signatures).find(([, signature]) => signature.test(text))?.[0];
}

/** Reads the header alone. Without its own type, an SVG file counts as no picture. */
function measure(blob: Blob): Promise<{ width: number; height: number } | undefined> {
	return new Promise((resolve) => {
		const image = new Image();
		const done = (): void => {
			URL.revokeObjectURL(image.src);
			resolve(image.naturalWidth > 0 ? { width: image.naturalWidth, height: image.naturalHeight } : undefined);
		};
		image.onload = done;
		image.onerror = done;
		image.src = URL.createObjectURL(blob);
	});
}

export type Prepared = { blob: Blob; width: number; height: number };

/** Makes a file that is upright and over white, as the server would, and as large as the limits allow. */
async function compress(source: ImageBitmap, types: string[]): Promise<Prepared> {
	const canvas = document.createElement("canvas");
	const { width, height } = source;
	let scale = Math.min(1, Math.sqrt(mostKeptPixels / (width * height)), mostSide / Math.max(width, height));
	for (; ; scale *= 0.7) {
		canvas.width = Math.max(1, Math.floor(width * scale));
		canvas.height = Math.max(1, Math.floor(height * scale));
		const context = canvas.getContext("2d");
		if (context) {
			context.fillStyle = "white";
			context.fillRect(0, 0, canvas.width, canvas.height);
			context.imageSmoothingQuality = "high";
			context.drawImage(source, 0, 0, canvas.width, canvas.height);
		}
		for (const type of types) {
			const blob = await new Promise<Blob | null>((resolve) => canvas.toBlob(resolve, type, 0.92));
			if (!context || !blob) throw new Error("is too large for this browser");
			if (blob.size <= mostKeptBytes) return { blob, width: canvas.width, height: canvas.height };
		}
	}
}

export async function prepare(file: File): Promise<Prepared> {
	const unreadable = (): never => {
		throw new Error("can't be read; it may be a folder");
	};
	const type = await formatOf(file).catch(unreadable);
	const noPicture = new Error("is not a picture that can be read here; PNG, JPEG, WebP, GIF and BMP are");
	if (file.size > mostFileBytes) {
		throw type ? new Error(`is too large: ${bytes(file.size)}, and the limit is ${bytes(mostFileBytes)}`) : noPicture;
	}
	// A copy, since the file may change on the drive.
	const blob = new Blob([await file.arrayBuffer().catch(unreadable)], { type: type ?? "application/octet-stream" });
	const fault = type ? new Error("is damaged or cut short") : noPicture;
	const size = await measure(blob);
	if (!size) throw fault;
	if (size.width * size.height > mostPixels) {
		const limit = `${mostPixels / 1e6} megapixels`;
		throw new Error(`is too large: ${count(size.width)} × ${count(size.height)} pixels, and the limit is ${limit}`);
	}
	const decoded = await createImageBitmap(blob).catch(() => Promise.reject(fault));
	try {
		const fits = blob.size <= mostKeptBytes && Math.max(size.width, size.height) <= mostSide;
		// The server reads only the common kinds of BMP.
		if (fits && type && type !== "image/bmp") return { blob, ...size };
		const mayBeScreenshot = fits || type === "image/bmp";
		return await compress(decoded, mayBeScreenshot ? ["image/png", "image/jpeg"] : ["image/jpeg"]);
	} finally {
		decoded.close();
	}
}
