import { useLayoutEffect, useRef } from "preact/hooks";
import { count } from "../format";
import { chatID, chatLink, go } from "../route";
import { status } from "../status";
import { answer } from "./answer";
import { Composer } from "./composer";
import { clearDraft, prependDraft, type Unsent, unsent } from "./drafts";
import { chats, erase, hasText, type Message, newID, picturesOf, save } from "./history";
import { elsewhere, running, stop } from "./runs";
import { type Actions, Answer, Question } from "./turn";

/** Within this many pixels of the end, the view follows the answer; further up, the reader is left in peace. */
const nearEnd = 48;

function Welcome() {
	const model = status.value?.model;
	return (
		<div class="welcome">
			<img src="assets/icon.svg" alt="" width="56" height="56" />
			<h2>What are we working on?</h2>
			<p>
				{model?.name && `${model.name}, with ${count(model.context)} tokens of context. `}
				Chats are kept in this browser only.
			</p>
		</div>
	);
}

/** What can be done about a chat's last answer. */
function actions(id: string, messages: Message[], last: Message): Actions {
	const asked = messages.slice(0, -1);
	// Text is put in its new place before it leaves the old one.
	const takeBack = (box: string): void => {
		prependDraft(box, asked.at(-1) ?? { content: "" });
		// What the model has written stays to be read.
		const rest = hasText(last) ? [...asked, { ...last, omitted: true }] : asked.slice(0, -1);
		if (rest.length > 0) save(id, { updated: Date.now(), messages: rest });
		else erase(id);
	};
	const startAfresh = (): void => {
		prependDraft("", unsent(id));
		clearDraft(id);
		if (!last.content) takeBack("");
		go(chatLink(""));
	};
	return {
		retry: () => void answer(id, asked, last),
		// A chat that loses its only question is gone, and its box with it.
		edit: asked.length > 1 || hasText(last) ? () => takeBack(id) : startAfresh,
		startAfresh,
	};
}

export function Chat() {
	// An id in the address with no chat behind it may be that of a record that could not be read.
	const id = chats.value.has(chatID.value) ? chatID.value : "";
	const messages = chats.value.get(id)?.messages ?? [];
	const live = running.value.has(id) || elsewhere.value.has(id);
	const wait = elsewhere.value.has(id) ? "elsewhere" : running.value.get(id)?.wait.value;
	const view = useRef<HTMLDivElement>(null);
	const following = useRef(true);

	useLayoutEffect(() => {
		following.current = true;
	}, [id]);
	useLayoutEffect(() => {
		// Scrolling would take a button from under the pointer that is pressing it.
		if (following.current && !view.current?.querySelector("button:active")) {
			view.current?.scrollTo(0, view.current.scrollHeight);
		}
	}, [messages, live, wait]);
	const scrolled = (): void => {
		const v = view.current;
		if (v) following.current = v.scrollHeight - v.scrollTop - v.clientHeight < nearEnd;
	};

	const send = (question: Unsent): void => {
		const target = id || newID();
		following.current = true;
		void answer(target, [...messages, { role: "user", ...question }]);
		go(chatLink(target));
	};

	return (
		<div class="chat">
			<div class="transcript" ref={view} onScroll={scrolled}>
				{messages.length === 0 && <Welcome />}
				{messages.map((message, i) => {
					const key = `${id} ${i}`;
					if (message.role === "user") return <Question key={key} message={message} />;
					if (i < messages.length - 1) return <Answer key={key} message={message} />;
					return (
						<Answer key={key} message={message} live={live} wait={wait} actions={actions(id, messages, message)} />
					);
				})}
			</div>
			<Composer
				id={id}
				hasPictures={picturesOf(messages).length > 0}
				send={send}
				stop={live ? () => stop(id) : undefined}
			/>
		</div>
	);
}
