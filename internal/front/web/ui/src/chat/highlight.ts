import hljs from "highlight.js/lib/core";
import bash from "highlight.js/lib/languages/bash";
import c from "highlight.js/lib/languages/c";
import cpp from "highlight.js/lib/languages/cpp";
import csharp from "highlight.js/lib/languages/csharp";
import css from "highlight.js/lib/languages/css";
import diff from "highlight.js/lib/languages/diff";
import go from "highlight.js/lib/languages/go";
import ini from "highlight.js/lib/languages/ini";
import java from "highlight.js/lib/languages/java";
import javascript from "highlight.js/lib/languages/javascript";
import json from "highlight.js/lib/languages/json";
import powershell from "highlight.js/lib/languages/powershell";
import python from "highlight.js/lib/languages/python";
import rust from "highlight.js/lib/languages/rust";
import sql from "highlight.js/lib/languages/sql";
import typescript from "highlight.js/lib/languages/typescript";
import xml from "highlight.js/lib/languages/xml";
import yaml from "highlight.js/lib/languages/yaml";

const scripts = { bash, javascript, powershell, python, sql, typescript };
const compiled = { c, cpp, csharp, go, java, rust };
const data = { css, diff, ini, json, xml, yaml };
for (const [name, grammar] of Object.entries({ ...scripts, ...compiled, ...data })) {
	hljs.registerLanguage(name, grammar);
}

/** A block that is streaming in is highlighted anew as it grows, which beyond this length would stall the page. */
const longest = 30_000;

/** Returns code as HTML, or undefined to leave it plain. */
export function highlight(code: string, language: string): string | undefined {
	if (code.length > longest || !hljs.getLanguage(language)) return undefined;
	return hljs.highlight(code, { language }).value;
}
