import DOMPurify from "dompurify";
import { useLayoutEffect, useRef } from "preact/hooks";
import { CopyButton } from "../widgets";
import { highlight } from "./highlight";

/** The highlighter's HTML is the only markup that the page parses. */
function coloured(text: string, language: string): Node[] {
	const html = highlight(text, language);
	if (html === undefined) return [new Text(text)];
	const allowed = { ALLOWED_TAGS: ["span"], ALLOWED_ATTR: ["class"] };
	return [...(DOMPurify.sanitize(html, { ...allowed, RETURN_DOM_FRAGMENT: true })?.childNodes ?? [new Text(text)])];
}

/** Gives an element new children, but keeps the old ones that they begin with, so that a selection in those lasts. */
function grow(element: Element, children: Node[]): void {
	const old = [...element.childNodes];
	let kept = 0;
	for (const child of children) {
		const present = old[kept];
		if (present instanceof Text && child instanceof Text && child.data.startsWith(present.data)) {
			present.appendData(child.data.slice(present.length));
		}
		if (!present?.isEqualNode(child)) break;
		kept++;
	}
	for (const stale of old.slice(kept)) stale.remove();
	element.append(...children.slice(kept));
}

export function Code({ text, language }: { text: string; language: string }) {
	const code = useRef<HTMLElement>(null);
	useLayoutEffect(() => {
		if (code.current) grow(code.current, coloured(text, language));
	}, [text, language]);
	return (
		<div class="code">
			<div>
				{language || "text"}
				<CopyButton text={text} label="Copy the code" />
			</div>
			{/* biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard can only scroll what has the focus */}
			<pre tabIndex={0}>
				<code ref={code} />
			</pre>
		</div>
	);
}
