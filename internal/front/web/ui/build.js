// Writes ../dist, which the server embeds: `npm ci && npm run build`.
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const dist = "../dist";
const banner =
	"/* Generated from internal/front/web/ui by `npm run build`. DO NOT EDIT. Libraries: see licenses.txt. */";

rmSync(dist, { recursive: true, force: true });
const { metafile } = await build({
	entryPoints: [
		{ in: "src/index.html", out: "index" },
		{ in: "src/icon.svg", out: "assets/icon" },
		{ in: "src/main.tsx", out: "assets/app" },
		{ in: "src/styles/main.css", out: "assets/app" },
	],
	outdir: dist,
	loader: { ".html": "copy", ".svg": "copy" },
	target: ["chrome123", "firefox120", "safari17.5"],
	bundle: true,
	minify: true,
	legalComments: "none",
	banner: { js: banner, css: banner },
	metafile: true,
});

const libraries = new Set(
	Object.keys(metafile.inputs).flatMap((file) => file.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []),
);
const notices = [...libraries].sort().map((folder) => {
	const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
	const [licence] = readdirSync(folder).filter((file) => /^licen[cs]e(-mit)?(\.md|\.txt)?$/i.test(file));
	if (!licence) throw new Error(`${name} has no licence file`);
	return `== ${name} ${version} ==\n\n${readFileSync(`${folder}/${licence}`, "utf8").replaceAll("\r", "").trim()}\n`;
});
writeFileSync(`${dist}/assets/licenses.txt`, notices.join("\n"));
