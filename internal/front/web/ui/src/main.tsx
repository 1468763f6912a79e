import { signal } from "@preact/signals";
import { ChevronDown, Menu, Settings2 } from "lucide";
import { render } from "preact";
import { announcement } from "./chat/answer";
import { Chat } from "./chat/chat";
import { DeletedNotice } from "./chat/deleted";
import { ChatList } from "./chat/list";
import { Dialog, KeyForm, SettingsDialog } from "./dialogs";
import { sentence } from "./format";
import { LoadButton, ModelsDialog } from "./model/controls";
import { Monitor } from "./monitor/monitor";
import { Notices } from "./notices";
import { EnlargedPicture } from "./pictures/gallery";
import { ignoreDoubleClicks } from "./pointer";
import { chatID, chatLink, monitorLink, onMonitor } from "./route";
import { keepPolling, phase, status } from "./status";
import { Icon, IconButton } from "./widgets";

const dialog = signal<"chats" | "models" | "settings" | undefined>(undefined);
const closeDialog = (): void => {
	dialog.value = undefined;
};

function Bar() {
	return (
		<header class="bar">
			<IconButton icon={Menu} label="Chats" onClick={() => (dialog.value = "chats")} />
			<h1>
				<img src="assets/icon.svg" alt="" width="24" height="24" />
				<span>Strata</span>
			</h1>
			<nav class="tabs" aria-label="Views">
				<a href={chatLink(chatID.value)} aria-current={!onMonitor.value && "page"}>
					Chat
				</a>
				<a href={monitorLink} aria-current={onMonitor.value && "page"}>
					Monitor
				</a>
			</nav>
			<p class="server">
				<button
					type="button"
					class="quiet"
					title="Models"
					aria-haspopup="dialog"
					onClick={() => (dialog.value = "models")}
				>
					<span class="model">{status.value?.model.name}</span>
					<span class={`badge ${phase.value}`}>{sentence(phase.value)}</span>
					<Icon of={ChevronDown} />
				</button>
				{status.value && <LoadButton />}
			</p>
			<IconButton icon={Settings2} label="Settings" onClick={() => (dialog.value = "settings")} />
		</header>
	);
}

function View() {
	if (phase.value === "locked") return <KeyForm />;
	return onMonitor.value ? <Monitor /> : <Chat />;
}

function App() {
	return (
		<div class="app">
			<Bar />
			<main>
				<Notices server={dialog.value !== "models"} />
				{dialog.value !== "chats" && <DeletedNotice />}
				<View />
				<p class="unseen" role="status">
					{announcement}
				</p>
			</main>
			<ChatList chosen={closeDialog} />
			<EnlargedPicture />
			{dialog.value === "models" && <ModelsDialog closed={closeDialog} />}
			{dialog.value === "settings" && <SettingsDialog closed={closeDialog} />}
			{dialog.value === "chats" && (
				<Dialog title="Chats" kind="drawer" closed={closeDialog}>
					<ChatList chosen={closeDialog} />
					<DeletedNotice />
				</Dialog>
			)}
		</div>
	);
}

ignoreDoubleClicks();
render(<App />, document.body.appendChild(document.createElement("div")));
void keepPolling();
