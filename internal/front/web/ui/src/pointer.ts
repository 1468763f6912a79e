// Clicks and taps.

export const touch = matchMedia("(pointer: coarse)");

/** Two taps this close in time and place are a double one. Not every phone counts them. */
const doubleTap = { ms: 300, pixels: 24 };

/**
 * Drops the second click of a double click. It would land on whatever the first put under the pointer: Stop in the place
 * of Send, or the next chat's bin. Words are still selected, since that happens as the button goes down.
 */
export function ignoreDoubleClicks(): void {
	let last: MouseEvent | undefined;
	const filter = (event: MouseEvent): void => {
		if (event.detail === 0) return; // from a keyboard
		const near = last && Math.hypot(event.x - last.x, event.y - last.y) < doubleTap.pixels;
		const soon = last && event.timeStamp - last.timeStamp < doubleTap.ms;
		// A label passes its click on to its field.
		if (event.target instanceof HTMLInputElement) return;
		last = event;
		if (event.detail > 1 || (touch.matches && near && soon)) {
			event.preventDefault();
			event.stopPropagation();
		}
	};
	addEventListener("click", filter, { capture: true });
}
