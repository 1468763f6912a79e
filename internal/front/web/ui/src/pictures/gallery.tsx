import { signal, useSignal } from "@preact/signals";
import { X } from "lucide";
import { useEffect } from "preact/hooks";
import { Dialog } from "../dialogs";
import { IconButton } from "../widgets";
import { type Picture, read } from "./files";

/** Its size is known beforehand, so nothing moves when it appears. */
function Shown({ picture: { id, name, width, height } }: { picture: Picture }) {
	const address = useSignal<string | undefined>(undefined);
	const missing = useSignal(false);
	useEffect(() => {
		const made = read(id).then((blob) => {
			missing.value = !blob;
			address.value = blob && URL.createObjectURL(blob);
			return address.value;
		});
		return () => void made.then((url) => url && URL.revokeObjectURL(url));
	}, [id]);
	if (missing.value) return <span class="missing">“{name}” is no longer in this browser's storage</span>;
	return <img src={address.value} alt={name} title={name} width={width} height={height} draggable={false} />;
}

const enlarged = signal<Picture | undefined>(undefined);

export function Gallery({ pictures, remove }: { pictures: Picture[]; remove?: (picture: Picture) => void }) {
	if (pictures.length === 0) return null;
	return (
		<ul class="pictures" aria-label="Pictures">
			{pictures.map((picture) => (
				<li key={picture.id}>
					<button type="button" aria-label={`Enlarge “${picture.name}”`} onClick={() => (enlarged.value = picture)}>
						<Shown picture={picture} />
					</button>
					{remove && <IconButton icon={X} label={`Remove “${picture.name}”`} onClick={() => remove(picture)} />}
				</li>
			))}
		</ul>
	);
}

export function EnlargedPicture() {
	const picture = enlarged.value;
	if (!picture) return null;
	return (
		<Dialog title={picture.name} kind="enlarged" closed={() => (enlarged.value = undefined)}>
			<Shown picture={picture} />
		</Dialog>
	);
}
