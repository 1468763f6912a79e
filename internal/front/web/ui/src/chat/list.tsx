import { Plus, Trash2 } from "lucide";
import { chatID, chatLink, onMonitor } from "../route";
import { Icon, IconButton } from "../widgets";
import { deleteChat } from "./deleted";
import { chats, title } from "./history";

/** The stored chats, newest first. chosen is called when one is opened. */
export function ChatList({ chosen }: { chosen: () => void }) {
	const newestFirst = [...chats.value].sort(([, a], [, b]) => b.updated - a.updated);
	return (
		<nav class="chats" aria-label="Chats">
			<a class="button" href={chatLink("")} onClick={chosen}>
				<Icon of={Plus} />
				New chat
			</a>
			<ul>
				{newestFirst.map(([id, chat]) => (
					<li key={id}>
						<a href={chatLink(id)} aria-current={id === chatID.value && !onMonitor.value} onClick={chosen}>
							{title(chat)}
						</a>
						<IconButton icon={Trash2} label={`Delete “${title(chat)}”`} onClick={() => deleteChat(id)} />
					</li>
				))}
			</ul>
		</nav>
	);
}
