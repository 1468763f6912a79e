import type { ComponentChildren } from "preact";
import { bytes, count, none, rate, sentence } from "../format";
import type { Status } from "../status";

/** The first cell of each row heads it, and the last takes any columns that are left. */
function Table({ label, head, rows }: { label: string; head: string[]; rows: ComponentChildren[][] }) {
	return (
		// biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls sideways on a narrow screen
		<section class="scroller" aria-label={`Table of ${label}`} tabIndex={0}>
			<table>
				<thead>
					<tr>
						{head.map((name) => (
							<th key={name} scope="col">
								{name}
							</th>
						))}
					</tr>
				</thead>
				<tbody>
					{rows.map(([first, ...cells], i) => (
						<tr key={i}>
							<th scope="row">{first}</th>
							{cells.map((cell, j) => (
								<td key={j} data-label={head[j + 1]} colSpan={j === cells.length - 1 ? head.length - cells.length : 1}>
									{cell}
								</td>
							))}
						</tr>
					))}
				</tbody>
			</table>
		</section>
	);
}

const tiers = [
	{ name: "VRAM", field: "vram_bytes" },
	{ name: "RAM", field: "ram_bytes" },
	{ name: "Drive", field: "disk_bytes" },
] as const;

/** As many as the style sheet has. */
const colours = 8;

export function MemoryPlan({ plan, cache }: Pick<Status, "plan" | "cache">) {
	const items = plan.map((item, i) => ({ ...item, colour: `var(--series-${i % colours})` }));
	const used = tiers
		.map((tier) => ({ ...tier, total: items.reduce((sum, item) => sum + item[tier.field], 0) }))
		.filter((tier) => tier.total > 0);
	const rows = items.map((item) => [
		[<i key="swatch" class="swatch" style={{ background: item.colour }} />, sentence(item.name)],
		...used.map(({ field }) => (item[field] ? bytes(item[field]) : none)),
	]);
	return (
		<section class="card wide" aria-label="Memory plan">
			<h2>Memory plan</h2>
			<p class="note">
				{plan.length > 0
					? `The most that each part may take. The prompt cache holds ${bytes(cache.ram_bytes)} in RAM and ${bytes(cache.disk_bytes)} on the drive.`
					: "The engine has not made one yet."}
			</p>
			{plan.length > 0 && (
				<div class="plan">
					<div>
						{used.map(({ name, field, total }) => (
							<div class="tier" key={name}>
								<span>{name}</span> <strong>{bytes(total)}</strong>
								<div class="stack" aria-hidden="true">
									{items.map((item) => (
										<i key={item.name} style={{ width: `${(100 * item[field]) / total}%`, background: item.colour }} />
									))}
								</div>
							</div>
						))}
					</div>
					<Table label="parts" head={["Part", ...used.map((tier) => tier.name)]} rows={rows} />
				</div>
			)}
		</section>
	);
}

function Outcome({ status, error }: { status: number; error: string }) {
	if (status === 499) return <span class="badge">Stopped</span>;
	if (status < 400) return <span class="badge good">Done</span>;
	return (
		<p class="cause">
			<span class="badge bad">Error {status}</span> {error}
		</p>
	);
}

export function RecentRequests({ recent, refused }: Pick<Status["requests"], "recent" | "refused">) {
	const head = [
		"Started",
		"API",
		"Result",
		"Prompt",
		"Cached",
		"Answer",
		"First token",
		"Prompt tok/s",
		"Answer tok/s",
	];
	const figures = (r: (typeof recent)[number]): string[] => [
		count(r.prompt_tokens),
		count(r.cached_tokens),
		count(r.generated_tokens),
		r.first_token_s ? `${r.first_token_s.toFixed(2)} s` : none,
		rate(r.prompt_tps || null),
		rate(r.decode_tps || null),
	];
	const rows = [...recent.map((r) => ({ ...r, figures: figures(r) })), ...refused.map((r) => ({ ...r, figures: [] }))]
		.toSorted((a, b) => b.started - a.started)
		.map((r) => [
			new Date(r.started * 1000).toLocaleTimeString(),
			r.api,
			<Outcome key="outcome" {...r} />,
			...r.figures,
		]);
	return (
		<section class="card wide requests" aria-label="Recent requests">
			<h2>Recent requests</h2>
			{rows.length > 0 ? <Table label="requests" head={head} rows={rows} /> : <p class="note">None yet.</p>}
		</section>
	);
}
