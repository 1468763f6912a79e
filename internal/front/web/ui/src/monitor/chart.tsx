import { signal } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { percent, rate } from "../format";
import { settings } from "../settings";
import { type Figure, samples, spanSeconds } from "./samples";

const height = 150;

/** A canvas does not follow the style sheet by itself. */
const darkQuery = matchMedia("(prefers-color-scheme: dark)");
const systemDark = signal(darkQuery.matches);
darkQuery.addEventListener("change", () => (systemDark.value = darkQuery.matches));

/** A sample between two gaps is on no line, so it is drawn as a dot. */
function lonePoints({ data: [, values = []] }: uPlot): number[] {
	const known = (i: number): boolean => typeof values[i] === "number";
	return Array.from(values, (_, i) => i).filter((i) => known(i) && !known(i - 1) && !known(i + 1));
}

function options(host: HTMLElement, percentage: boolean): uPlot.Options {
	const style = getComputedStyle(host);
	const axis: uPlot.Axis = { stroke: style.caretColor, font: `11px ${style.fontFamily}`, ticks: { show: false } };
	const points = { show: false, filter: lonePoints, fill: style.color };
	const compact = new Intl.NumberFormat("en", { notation: "compact" });
	return {
		width: host.clientWidth,
		height,
		padding: [8, 14, 0, 0],
		legend: { show: false },
		cursor: { show: false },
		scales: {
			x: { time: false, range: [-spanSeconds, 0] },
			y: { range: (_plot, _min, max) => [0, percentage ? 100 : Math.max((max ?? 0) * 1.15, 10)] },
		},
		axes: [
			{
				...axis,
				size: 28,
				gap: 9,
				grid: { show: false },
				incrs: [60],
				space: 20,
				values: (_plot, ticks) => ticks.map((t) => (t ? `${-t / 60} min ago` : "now")),
			},
			{
				...axis,
				size: 42,
				space: 28,
				grid: { stroke: style.borderTopColor, width: 1 },
				values: (_plot, ticks) => ticks.map(percentage ? percent : compact.format),
			},
		],
		series: [{}, { stroke: style.color, fill: style.textDecorationColor, width: 2, points }],
	};
}

type Props = { figure: Figure; title: string; unit: string; note: string };

/** A figure's present value above its last minutes. A unit of % fixes the scale. */
export function Chart({ figure, title, unit, note }: Props) {
	const host = useRef<HTMLDivElement>(null);
	const plot = useRef<uPlot | undefined>(undefined);
	const percentage = unit === "%";
	const now = samples.value.at(-1)?.time ?? 0;
	const values = samples.value.map((s) => s[figure]);
	const data: uPlot.AlignedData = [samples.value.map((s) => s.time - now), values];

	useLayoutEffect(() => {
		const element = host.current;
		if (!element) return;
		const made = new uPlot(options(element, percentage), data, element);
		const resizes = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height }));
		resizes.observe(element);
		plot.current = made;
		return () => {
			resizes.disconnect();
			made.destroy();
		};
	}, [systemDark.value, settings.value.theme]);
	useLayoutEffect(() => plot.current?.setData(data), [samples.value]);

	const show = percentage ? percent : rate;
	const known = values.filter((value) => value !== null);
	const range = known.length ? `from ${show(Math.min(...known))} to ${show(Math.max(...known))}` : "no data";
	return (
		<section class={`card ${figure}`} aria-label={title}>
			<h2>{title}</h2>
			<p class="figure">
				<strong>{show(values.at(-1) ?? null)}</strong> {!percentage && unit}
			</p>
			<p class="note">{note}</p>
			<div class="chart" ref={host} role="img" aria-label={`The last ${spanSeconds / 60} minutes: ${range}`} />
		</section>
	);
}
