"""Write pictures in every form that strata reads, with the pixels that Pillow finds in them.

    python tools/reference/pictures.py internal/files/picture/testdata

Needs Pillow. expected.png has each of them upright and over white, in one column. expected.json says where, and has
the SHA-256 of turned.png at several sizes.
"""

import hashlib
import io
import json
import random
import sys
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageOps

WIDTH, HEIGHT = 41, 35  # odd, and more than one strip either way
ORIENTATION = 0x0112


def drawing() -> Image.Image:
    """Return gradients with hard edges, black and white on them, and no symmetry."""
    picture = Image.new("RGB", (WIDTH, HEIGHT))
    picture.putdata(
        [(6 * x, 7 * y, 255 - 3 * (x + y)) for y in range(HEIGHT) for x in range(WIDTH)]
    )
    pen = ImageDraw.Draw(picture)
    pen.rectangle((2, 3, 12, 9), "white")
    pen.rectangle((25, 20, 38, 26), "black")
    pen.line((0, 30, 30, 5), "red", 2)
    return picture


def encode(picture: Image.Image, kind: str, **options: Any) -> bytes:
    """Return a file's bytes."""
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def files() -> dict[str, bytes]:
    """Return each file by its name."""
    rgb = drawing()
    rgba = rgb.copy()
    rgba.putalpha(
        Image.linear_gradient("L")
        .resize(rgb.size)
        .point(lambda v: min(max(2 * v - 128, 0), 255))
    )
    palette = rgb.quantize(60)
    later = {"save_all": True, "append_images": [ImageOps.invert(rgb)]}
    made = {
        "rgb.png": encode(rgb, "PNG"),
        "rgba.png": encode(rgba, "PNG"),
        "grey.png": encode(rgb.convert("L"), "PNG"),
        "grey-alpha.png": encode(rgba.convert("LA"), "PNG"),
        "grey-16.png": encode(
            rgb.convert("L").convert("I").point(lambda v: v * 257).convert("I;16"),
            "PNG",
        ),
        "bilevel.png": encode(rgb.convert("1"), "PNG"),
        "palette-alpha.png": encode(rgba.quantize(60), "PNG"),
        "clear-colour.png": encode(rgb, "PNG", transparency=(0, 0, 0)),
        "animated.png": encode(rgb, "PNG", **later),
        "444.jpg": encode(rgb, "JPEG", subsampling=0),
        "422.jpg": encode(rgb, "JPEG", subsampling=1),
        "progressive.jpg": encode(rgb, "JPEG", progressive=True),
        "grey.jpg": encode(rgb.convert("L"), "JPEG"),
        "cmyk.jpg": encode(rgb.convert("CMYK"), "JPEG"),
        "lossless.webp": encode(rgba, "WEBP", lossless=True),
        "lossy.webp": encode(rgb, "WEBP"),
        "lossy-alpha.webp": encode(rgba, "WEBP"),
        "animated.webp": encode(rgb, "WEBP", **later),
        "clear.gif": encode(palette, "GIF", transparency=3),
        "animated.gif": encode(palette, "GIF", **later),
        "rgb.bmp": encode(rgb, "BMP"),
        "palette.bmp": encode(palette, "BMP"),
        "bilevel.bmp": encode(rgb.convert("1"), "BMP"),
    }
    for turn in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[turn % 2]
        exif[ORIENTATION] = turn
        made[f"turned-{turn}.jpg"] = encode(rgb, "JPEG", exif=exif)
        if turn == 6:
            made["turned.png"] = encode(rgb, "PNG", exif=exif)
            made["turned.webp"] = encode(rgb, "WEBP", exif=exif, lossless=True)
    return made


def seen(file: bytes) -> Image.Image:
    """Return what a viewer shows on a white page."""
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if picture.mode == "I;16":  # converting would clip it
        picture = Image.frombytes("L", picture.size, picture.tobytes()[1::2])
    picture = picture.convert("RGBA")
    page = Image.new("RGB", picture.size, "white")
    page.paste(picture, mask=picture)
    return page


def main(folder: Path) -> None:
    """Write the files and what is expected of them."""
    made = files()
    side = max(WIDTH, HEIGHT)
    sheet = Image.new("RGB", (side, side * len(made)))
    pictures = []
    for i, (name, file) in enumerate(made.items()):
        (folder / name).write_bytes(file)
        pixels = seen(file)
        sheet.paste(pixels, (0, i * side))
        lossy = name.endswith(".jpg") or name in (
            "lossy.webp",
            "lossy-alpha.webp",
            "animated.webp",
        )
        pictures.append(
            {"name": name, "top": i * side, "size": pixels.size, "lossy": lossy}
        )
    sheet.save(folder / "expected.png", optimize=True)

    chance = random.Random(1)
    sizes = [(1, 1), (HEIGHT, 96), (96, WIDTH)] + [
        (chance.randint(2, 130), chance.randint(2, 130)) for _ in range(20)
    ]
    upright = seen(made["turned.png"])
    resized = []
    for size in sizes:
        # Across and then down, which is what one call does before Pillow 13.
        narrowed = upright.resize((size[0], upright.height), Image.Resampling.BICUBIC)
        pixels = narrowed.resize(size, Image.Resampling.BICUBIC)
        resized.append(
            {"size": size, "sha256": hashlib.sha256(pixels.tobytes()).hexdigest()}
        )
    (folder / "expected.json").write_text(
        json.dumps({"pictures": pictures, "resized": resized}) + "\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
