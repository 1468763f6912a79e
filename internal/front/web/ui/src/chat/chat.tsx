import { useLayoutEffect, useRef } from "preact/hooks";
import { count } from "../format";
import { chatID, chatLink, go } from "../route";
import { status } from "../status";
import { answer, running } from "./answer";
import { Composer, restore } from "./composer";
import { chats, erase, newID, save } from "./history";
import { Answer, Question } from "./turn";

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

export function Chat() {
	const id = chatID.value;
	const messages = chats.value.get(id)?.messages ?? [];
	const run = running.value.get(id);
	const progress = run?.progress.value;
	const view = useRef<HTMLDivElement>(null);
	const following = useRef(true);

	useLayoutEffect(() => {
		following.current = true;
	}, [id]);
	useLayoutEffect(() => {
		if (following.current) view.current?.scrollTo(0, view.current.scrollHeight);
	}, [messages, run, progress]);
	const scrolled = (): void => {
		const v = view.current;
		if (v) following.current = v.scrollHeight - v.scrollTop - v.clientHeight < nearEnd;
	};

	const send = (content: string): void => {
		// An id in the address with no chat behind it may be that of a record that could not be read.
		const target = messages.length > 0 ? id : newID();
		following.current = true;
		void answer(target, [...messages, { role: "user", content }]);
		go(chatLink(target));
	};
	const retry = (): void => void answer(id, messages.slice(0, -1));
	const edit = (): void => {
		restore(id, messages.at(-2)?.content ?? "");
		if (messages.length > 2) save(id, { updated: Date.now(), messages: messages.slice(0, -2) });
		else erase(id);
	};

	return (
		<div class="chat">
			<div class="transcript" ref={view} onScroll={scrolled}>
				{messages.length === 0 && <Welcome />}
				{messages.map((message, i) => {
					const key = `${id} ${i}`;
					if (message.role === "user") return <Question key={key} message={message} />;
					if (i < messages.length - 1) return <Answer key={key} message={message} live={false} />;
					return <Answer key={key} message={message} live={!!run} progress={progress} retry={retry} edit={edit} />;
				})}
			</div>
			<Composer id={id} send={send} stop={run?.stop} />
		</div>
	);
}
