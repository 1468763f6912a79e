// What the user must know about the server and the browser's storage, above whichever view is open.

import { backUp } from "./backup";
import { bytes, sentence } from "./format";
import { changeFailure, changing } from "./model/change";
import { unstored } from "./pictures/files";
import { phase, poll, status } from "./status";
import { discardUnreadable, unreadable, unsaved } from "./store";
import { Notice, Progress } from "./widgets";

function ServerNotice() {
	const { loaded_bytes: done = 0, weight_bytes: total = 0 } = status.value?.model ?? {};
	const weights = total > 0 && <Progress label={`${bytes(done)} of ${bytes(total)}`} done={done} total={total} />;
	if (changing.value && phase.value !== "offline") {
		return <Notice text={changing.value}>{phase.value === "loading" && weights}</Notice>;
	}
	switch (phase.value) {
		case "unloaded":
			return <Notice text="The model is unloaded, and its memory is free. The next message loads it again." />;
		case "loading":
			return (
				<Notice text={total > 0 ? "The model is loading." : "The model is being fetched or opened."}>{weights}</Notice>
			);
		case "restarting":
			return <Notice text="The engine is restarting. Answers go on once it is back.">{weights}</Notice>;
		case "stopping":
			return <Notice text="The server is finishing its requests before it stops, and takes no new ones." />;
		case "offline":
			return <Notice urgent text="The server is not answering. This page reconnects when it is back." />;
		case "refused":
			return <Notice urgent text={sentence(poll.value?.refusal?.message ?? "")} />;
		default:
			return null;
	}
}

export function ServerNotices() {
	const dismiss = (): void => {
		changeFailure.value = "";
	};
	return (
		<>
			<ServerNotice />
			{changeFailure.value && <Notice urgent text={changeFailure.value} actions={{ Dismiss: dismiss }} />}
		</>
	);
}

function confirmDiscard(): void {
	if (confirm("Delete the unreadable records for good?")) discardUnreadable();
}

/** server is false while a dialog shows the notices about the server. */
export function Notices({ server }: { server: boolean }) {
	const damaged = unreadable.value.size;
	return (
		<div class="notices">
			{server && <ServerNotices />}
			{unsaved.value.size + unstored.value.size > 0 && (
				<Notice
					urgent
					text="Your latest changes are not saved: the browser's storage is full, blocked or damaged. Download them, or delete old chats to make room."
					actions={{ Download: backUp }}
				/>
			)}
			{damaged > 0 && (
				<Notice
					urgent
					text={`${damaged} saved ${damaged > 1 ? "records are" : "record is"} damaged or from a newer Strata. Nothing has been deleted.`}
					actions={{ Download: backUp, Delete: confirmDiscard }}
				/>
			)}
		</div>
	);
}
