// A model's words are untrusted, so they are never parsed as HTML: the parser's tokens become elements here. HTML among
// them is shown as text, and images become links.
import MarkdownIt, { type Token } from "markdown-it";
import { type ComponentChild, Fragment, h } from "preact";
import { useMemo } from "preact/hooks";
import { Code } from "./code";

/** The parser drops whatever is nested deeper than this. */
const maxNesting = 100;

const parser = new MarkdownIt({ linkify: true, maxNesting });
// Or setup.py would be a link, and an address would not be shown as it was written.
parser.linkify.set({ fuzzyLink: false });
parser.normalizeLinkText = (address) => address;

/** The text's lines, each with its ending. */
type Lines = string[];

/**
 * Returns a block's code. In taking off a list's indent, CommonMark turns the rest of a tab into spaces, which would break
 * a Makefile; it also changes line endings. Both are put back.
 */
function exactCode(token: Token, lines: Lines): string {
	const first = (token.map?.[0] ?? 0) + (token.type === "fence" ? 1 : 0);
	const parsed = token.content.match(/[^\n]*\n|[^\n]+/g) ?? [];
	const exact = parsed.map((line, i) => {
		const source = lines[first + i] ?? "";
		const text = source.replace(/[\r\n]+$/, "");
		const indented = line.replace(/\n$/, "");
		let same = 0;
		while (same < indented.length && indented.at(-1 - same) === text.at(-1 - same)) same++;
		if (same < indented.length && text.at(-1 - same) !== "\t") return line;
		return source.slice(text.length - same - (same < indented.length ? 1 : 0));
	});
	return exact.join("").replace(/\r?\n$/, "");
}

function link(address: string): object {
	if (!/^(https?:\/\/|mailto:)/i.test(address)) return {};
	return { href: address, title: address, target: "_blank", rel: "noopener noreferrer" };
}

function attributes(token: Token): object {
	const attribute = (name: string): string => String(token.attrGet(name) ?? "");
	switch (token.tag) {
		case "a":
			return link(attribute("href"));
		case "ol":
			return { start: attribute("start") || undefined };
		case "th":
		case "td":
			return { align: attribute("style").replace("text-align:", "") || undefined };
		case "table":
			return { tabIndex: 0 }; // a keyboard can only scroll what has the focus
		default:
			return {};
	}
}

/** Renders a token that neither opens nor closes an element. */
function leaf(token: Token, lines: Lines): ComponentChild {
	switch (token.type) {
		case "inline":
			return tree(token.children ?? [], lines);
		case "fence":
		case "code_block":
			return <Code text={exactCode(token, lines)} language={token.info.trim().split(/\s/)[0] ?? ""} />;
		case "code_inline":
			return <code>{token.content}</code>;
		case "image": {
			const address = String(token.attrGet("src"));
			return h("a", link(address), `Image: ${token.content || address}`);
		}
		case "softbreak":
		case "hardbreak":
			return <br />;
		case "hr":
			return <hr />;
		default:
			// Models break lines in tables with <br>.
			return token.content.split(/<br ?\/?>/i).map((part, i) => [i > 0 && <br />, part]);
	}
}

/** Whether a row of a table has more cells than its head, as when code in it has a bar. The parser drops those. */
function overfull(table: Token, lines: Lines): boolean {
	const cells = (row: string): number =>
		row
			.trim()
			.replace(/^\||\|$/g, "")
			.split(/(?<!\\)\|/).length;
	const [, rule = "", ...rows] = lines.slice(...(table.map ?? []));
	return rows.some((row) => cells(row) > cells(rule));
}

function element(opening: Token, children: ComponentChild[], lines: Lines): ComponentChild {
	if (opening.tag === "table" && overfull(opening, lines)) {
		return <div class="plain">{lines.slice(...(opening.map ?? [])).join("")}</div>;
	}
	return opening.hidden ? h(Fragment, null, children) : h(opening.tag, attributes(opening), children);
}

/** Nests tokens, which come as a flat list. */
function tree(tokens: Token[], lines: Lines): ComponentChild[] {
	const open: { token: Token; siblings: ComponentChild[] }[] = [];
	let children: ComponentChild[] = [];
	for (const token of tokens) {
		const parent = token.nesting < 0 ? open.pop() : undefined;
		if (parent) {
			parent.siblings.push(element(parent.token, children, lines));
			children = parent.siblings;
		} else if (token.nesting > 0) {
			open.push({ token, siblings: children });
			children = [];
		} else {
			children.push(leaf(token, lines));
		}
	}
	return children;
}

/** Turns the [ ] or [x] that begins an item of a list into a box. */
function drawTaskBoxes(tokens: Token[]): void {
	tokens.forEach((token, i) => {
		const first = token.children?.[0];
		if (first?.type !== "text" || tokens[i - 2]?.type !== "list_item_open") return;
		first.content = first.content.replace(/^\[ \] /, "☐ ").replace(/^\[x\] /i, "☑ ");
	});
}

type BlockProps = { tokens: Token[]; lines: Lines; references: string };

/** One top-level block, which is left alone while later ones stream in. */
function Block({ tokens, lines, references }: BlockProps) {
	const source = lines.slice(...(tokens[0]?.map ?? [])).join("");
	return useMemo(() => {
		const tooDeep = tokens.flatMap((t) => [t, ...(t.children ?? [])]).some((t) => t.level >= maxNesting - 1);
		return tooDeep ? <div class="plain">{source}</div> : <div>{tree(tokens, lines)}</div>;
	}, [source, references]);
}

function blocks(text: string): ComponentChild[] {
	const environment = { references: {} };
	const tokens = parser.parse(text, environment);
	drawTaskBoxes(tokens);
	const lines = text.split(/(?<=\n|\r(?!\n))/);
	const references = JSON.stringify(environment.references);
	const starts = tokens.flatMap((token, i) => (token.level === 0 && token.nesting >= 0 ? [i] : []));
	return starts.map((start, i) => (
		<Block key={i} tokens={tokens.slice(start, starts[i + 1])} lines={lines} references={references} />
	));
}

export function Markdown({ text }: { text: string }) {
	return useMemo(() => <div class="markdown">{blocks(text)}</div>, [text]);
}
