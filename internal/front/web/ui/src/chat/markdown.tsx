// A model's words are untrusted. HTML among them is shown as text, images become links, and what the parser and the
// highlighter make of the rest reaches the page only through sanitise.
import DOMPurify from "dompurify";
import { Marked } from "marked";
import { render } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { CopyButton } from "../widgets";
import { highlight } from "./highlight";

const marked = new Marked({
	breaks: true,
	tokenizer: {
		// Returning undefined means no match, and false asks the usual rule. Models break lines in tables with <br>.
		html: () => undefined,
		tag: (source) => (/^<br ?\/?>/i.test(source) ? false : undefined),
	},
	renderer: {
		image(token) {
			const text = `Image: ${token.text || token.href}`;
			return this.link({ ...token, type: "link", tokens: [{ type: "text", raw: text, text }] });
		},
		checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
	},
});

const tags = "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table tbody td th thead tr ul";

function sanitise(html: string): DocumentFragment {
	const clean = DOMPurify.sanitize(html, {
		ALLOWED_TAGS: tags.split(" "),
		ALLOWED_ATTR: ["align", "class", "href", "start"],
		ADD_URI_SAFE_ATTR: ["align", "start"],
		ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
		ALLOW_ARIA_ATTR: false,
		ALLOW_DATA_ATTR: false,
		RETURN_DOM_FRAGMENT: true,
	});
	return clean ?? new DocumentFragment();
}

function decorateCode(code: Element): void {
	const text = code.textContent.replace(/\n$/, "");
	const language = code.className.replace("language-", "");
	const html = highlight(text, language);
	code.replaceChildren(html === undefined ? text : sanitise(html));
	code.removeAttribute("class");
	const frame = document.createElement("div");
	const caption = frame.appendChild(document.createElement("div"));
	frame.className = "code";
	render([language || "text", <CopyButton key="copy" text={text} label="Copy the code" />], caption);
	const pre = code.parentElement ?? code;
	pre.replaceWith(frame);
	frame.append(pre);
}

/** One top-level block, which is left alone while later ones stream in, so that a selection in it lasts. */
function Block({ html }: { html: string }) {
	const element = useRef<HTMLDivElement>(null);
	useLayoutEffect(() => {
		const content = sanitise(html);
		for (const link of content.querySelectorAll<HTMLAnchorElement>("a[href]")) {
			Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
		}
		content.querySelectorAll("pre > code").forEach(decorateCode);
		// These scroll sideways, which a keyboard can only do to what has the focus.
		for (const wide of content.querySelectorAll<HTMLElement>("pre, table")) wide.tabIndex = 0;
		element.current?.replaceChildren(content);
	}, [html]);
	return <div ref={element} />;
}

function blocks(text: string): string[] | undefined {
	try {
		return marked
			.lexer(text)
			.map((token) => marked.parser([token]))
			.filter(Boolean);
	} catch {
		return undefined; // nested too deeply for the parser's stack
	}
}

export function Markdown({ text }: { text: string }) {
	const parsed = useMemo(() => blocks(text), [text]);
	if (!parsed) return <div class="plain">{text}</div>;
	return (
		<div class="markdown">
			{parsed.map((html, i) => (
				<Block key={i} html={html} />
			))}
		</div>
	);
}
