import { bytes, count, duration, none, percent, sentence, tokenCount } from "../format";
import { phase, type Status, status } from "../status";
import { Progress, RequestProgress } from "../widgets";
import { Chart } from "./chart";
import { reading } from "./samples";
import { MemoryPlan, RecentRequests } from "./tables";

function promptNote(s: Status): string {
	const prompts = reading(s);
	if (prompts.length === 0) return "No prompt is being read";
	const left = Math.max(...prompts.map((r) => r.left_s));
	return left > 0 ? `About ${duration(Math.max(left, 1))} left` : "Estimating the time left";
}

function decodeNote({ tokens, speculation: { drafted, accepted } }: Status): string {
	const drafts = drafted > 0 ? `; ${percent((100 * accepted) / drafted)} of drafts accepted` : "";
	return `${tokenCount(tokens.generated)} so far${drafts}`;
}

function hitsNote({ experts: { vram_hits: hits, vram_misses: misses } }: Status): string {
	if (hits + misses === 0) return "No experts have been looked for in VRAM";
	return `${percent((100 * hits) / (hits + misses))} found in VRAM since the start`;
}

function readsNote({ table, status }: Status): string {
	if (table.bytes === 0) return status === "ok" ? "This model has no n-gram table to read" : "No n-gram table is open";
	return `${bytes(table.bytes_in_ram)} of the ${bytes(table.bytes)} n-gram table is in RAM`;
}

function Facts({ of: s }: { of: Status }) {
	const facts = {
		Device: s.device,
		Context: s.model.context > 0 ? tokenCount(s.model.context) : none,
		Requests: `${s.requests.running} running, ${s.requests.queued} queued`,
		Uptime: duration(s.uptime_s),
		"Engine restarts": count(s.engine.restarts),
	};
	return (
		<dl class="card wide facts">
			{Object.entries(facts).map(([name, value]) => (
				<div key={name}>
					<dt>{name}</dt>
					<dd>{value}</dd>
				</div>
			))}
		</dl>
	);
}

function Work({ of: s }: { of: Status }) {
	const waits = s.waits.filter((w) => w.kind === "drive" && w.total > 0);
	return (
		<section class="card wide work" aria-label="In progress">
			<h2>In progress</h2>
			{s.requests.active.map((request) => (
				<RequestProgress key={request.id} request={request} />
			))}
			{waits.map(({ stage, unit, done, total }) => {
				const amount =
					unit === "bytes" ? `${bytes(done)} of ${bytes(total)}` : `${count(done)} of ${count(total)} ${unit}`;
				return <Progress key={stage} label={`${sentence(stage)}: ${amount}`} done={done} total={total} />;
			})}
			{s.requests.active.length + waits.length === 0 && <p class="note">No request is running or queued.</p>}
		</section>
	);
}

export function Monitor() {
	const s = status.value;
	const absent = phase.value === "connecting" ? "Asking the server" : "No figures from the server";
	const note = (describe: (s: Status) => string): string => (s ? describe(s) : absent);
	return (
		<div class="monitor">
			<div>
				{s && <Facts of={s} />}
				<Chart figure="prompt" title="Prompt progress" unit="%" note={note(promptNote)} />
				<Chart figure="decode" title="Generation" unit="tokens/s" note={note(decodeNote)} />
				<Chart figure="hits" title="Expert hit rate" unit="%" note={note(hitsNote)} />
				<Chart figure="reads" title="Drive reads" unit="reads/s" note={note(readsNote)} />
				{s && <Work of={s} />}
				{s && <MemoryPlan plan={s.plan} cache={s.cache} />}
				{s && <RecentRequests {...s.requests} />}
			</div>
		</div>
	);
}
