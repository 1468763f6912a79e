// The download of all that the browser holds.
import { dataURL, namedIDs, read } from "./pictures/files";
import { everything } from "./store";

/** Pictures are added one by one, since all together they may be longer than a string can be. */
export async function backUp(): Promise<void> {
	const records = JSON.stringify(everything(), null, 1);
	const pictures: Blob[] = [];
	for (const id of namedIDs()) {
		const blob = await read(id);
		const comma = pictures.length > 0 ? "," : "";
		if (blob) pictures.push(new Blob([`${comma}\n  ${JSON.stringify(id)}: "${await dataURL(blob)}"`]));
	}
	const parts = [records.replace(/\n}$/, ',\n "pictures": {'), ...pictures, "\n }\n}"];
	const link = document.createElement("a");
	link.href = URL.createObjectURL(new Blob(parts, { type: "application/json" }));
	link.download = "strata-chats.json";
	link.click();
	setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
