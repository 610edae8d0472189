"""The pixels that the tower gets are those that Pillow and transformers' processors would give it."""

import io
import os
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from media_files import ffmpeg, pixels, saved, video
from seeing_model import image_processor, metadata, video_processor

PROGRAM = Path(os.environ.get("TANDEM_BUILD_DIR", Path(__file__).parents[2] / "build")) / "bin/print_scenes"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason=f"{PROGRAM} is not built")

WIDTH, HEIGHT = 320, 224  # Such a picture is not resized.
AS_BYTES = {"do_rescale": False, "do_normalize": False, "return_tensors": "pt"}


class RefusedError(Exception):
    pass


def scenes(file, kind="picture", max_tokens=16384, **options):
    """The pixels as [scene, frame, y, x, channel], and each scene's time."""
    done = subprocess.run([PROGRAM, kind, str(max_tokens)], input=file, capture_output=True, check=False, **options)
    if done.returncode == 1:
        raise RefusedError(done.stderr.decode())
    done.check_returncode()
    output, arrays, times = io.BytesIO(done.stdout), [], []
    while line := output.readline().split():
        shape = [*map(int, line[:3]), 3]
        arrays.append(np.frombuffer(output.read(np.prod(shape)), np.uint8).reshape(shape))
        times.append(float(line[3]))
    return np.stack(arrays), times


def still(file, **options):
    return scenes(file, **options)[0][0, 0]


def from_patches(patches, grid):
    """Undoes the processors' layout."""
    pairs, rows, columns = grid[0].tolist()
    blocks = patches.reshape(pairs, rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)
    return blocks.permute(0, 6, 1, 3, 7, 2, 4, 8, 5).reshape(pairs, 2, rows * 16, columns * 16, 3).numpy()


def assert_same(got, expected, limit=0):
    assert got.shape == expected.shape
    assert np.abs(got.astype(int) - expected).max() <= limit


def on_white(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))


@pytest.mark.parametrize(
    ("width", "height", "max_tokens"),
    [
        (1920, 1080, 16384),
        (333, 517, 16384),
        (336, 304, 16384),  # Both sides are ties.
        (1, 1, 16384),
        (37, 19, 16384),
        (1999, 10, 16384),
        (1001, 777, 100),
        (90, 2500, 64),
    ],
)
def test_resizing(width, height, max_tokens):
    image = Image.fromarray(pixels(width, height))
    reference = image_processor(max_tokens)(images=image, **AS_BYTES)
    expected = from_patches(reference["pixel_values"], reference["image_grid_thw"])[0, 0]
    assert_same(still(saved(image, compress_level=1), max_tokens=max_tokens), expected)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("png", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "1", "P")],
        ("png", "P", {"transparency": 3, "bits": 4}),
        ("png", "L", {"transparency": 100}),
        *[("jpeg", mode, {}) for mode in ("RGB", "L", "CMYK")],
        ("jpeg", "RGB", {"progressive": True, "subsampling": 0}),
        ("webp", "RGB", {}),
        ("webp", "RGBA", {"lossless": True}),
        ("webp", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (WIDTH, HEIGHT))]}),
        ("gif", "P", {"interlace": True, "transparency": 3}),
        ("gif", "P", {"interlace": False, "save_all": True, "append_images": [Image.new("P", (WIDTH, HEIGHT))]}),
    ],
)
def test_formats(kind, mode, options):
    source = pixels(WIDTH, HEIGHT, channels=4)
    image = Image.frombytes("CMYK" if mode == "CMYK" else "RGBA", (WIDTH, HEIGHT), source.tobytes())
    file = saved(image.convert("RGB").quantize(16) if mode == "P" else image.convert(mode), kind, **options)
    assert_same(still(file), on_white(file), 1)


def png_file(width, height, depth, colour_type, rows, interlaced=False):
    """For what Pillow cannot write."""

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (3, 2)])
def test_sixteen_bits(channels, colour_type):
    high, low = pixels(WIDTH, HEIGHT, 1, channels), pixels(WIDTH, HEIGHT, 2, channels)
    file = png_file(WIDTH, HEIGHT, 16, colour_type, np.stack([high, low], -1))
    assert_same(still(file), np.broadcast_to(high, (HEIGHT, WIDTH, 3)))


def test_interlaced_png():
    source = pixels(WIDTH, HEIGHT)
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    rows = [row for top, down, left, across in passes for row in source[top::down, left::across]]
    assert_same(still(png_file(WIDTH, HEIGHT, 8, 2, rows, interlaced=True)), source)


@pytest.mark.parametrize(("kind", "orientation"), [*[("jpeg", turn) for turn in range(1, 10)], ("png", 6), ("webp", 8)])
def test_orientation(kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x010F], exif[0x0112] = "a maker", orientation
    file = saved(pixels(WIDTH, HEIGHT), kind, exif=exif)
    assert_same(still(file), on_white(file), 1)


def test_size_is_refused_before_any_pixel_is_read():
    with pytest.raises(RefusedError, match="50000 x 50000 pixels"):
        still(png_file(50000, 50000, 8, 2, []))


@pytest.mark.parametrize(
    ("name", "count", "rate", "width", "height"),
    [("a.mov", 75, 30, 150, 100), ("b.mkv", 3, 10, 70, 20), ("c.avi", 800, 2, 32, 32), ("d.mp4", 90, 29.97, 48, 40)],
)
def test_video_frames_and_times(tmp_path, name, count, rate, width, height):
    frames = np.stack([pixels(width, height, seed) for seed in range(count)])
    got, times = scenes(video(tmp_path / name, frames, rate), "video")
    reference = video_processor()(
        videos=[frames], video_metadata=[metadata((frames, rate))], return_metadata=True, **AS_BYTES
    )
    assert_same(got, from_patches(reference["pixel_values_videos"], reference["video_grid_thw"]))
    indices = list(reference["video_metadata"][0].frames_indices)
    pairs = np.reshape(indices + indices[-1:] * (len(indices) % 2), (-1, 2))
    assert times == pytest.approx(pairs.mean(1) / rate, rel=1e-4)


def test_phone_video_is_turned_upright(tmp_path):
    frames = np.stack([pixels(96, 64)] * 4)
    video(tmp_path / "flat.mov", frames, 2)
    ffmpeg("-display_rotation", 90, "-i", tmp_path / "flat.mov", "-c", "copy", tmp_path / "turned.mov")
    assert_same(scenes((tmp_path / "turned.mov").read_bytes(), "video")[0][0, 0], np.rot90(frames[0]))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("b.webm", "libvpx-vp9"), ("c.gif", "gif")])
def test_usual_codecs(tmp_path, name, codec):
    greys = np.arange(30, dtype=np.uint8) * 8
    got, times = scenes(video(tmp_path / name, np.tile(greys[:, None, None, None], (64, 64, 3)), 10, codec), "video")
    assert got.mean((2, 3, 4)).ravel() == pytest.approx(greys[[0, 6, 12, 17, 23, 29]], abs=3.9)
    assert times == pytest.approx([0.3, 1.45, 2.6])


def test_video_cannot_name_another_file(tmp_path):
    video(tmp_path / "other.ts", np.stack([pixels(64, 64)] * 25), 25, "mpeg2video")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{tmp_path}/other.ts\n#EXT-X-ENDLIST\n"
    with pytest.raises(RefusedError, match="FFmpeg failed"):
        scenes(playlist.encode(), "video")
    with pytest.raises(RefusedError, match="not on whitelist"):
        scenes(b"ffconcat version 1.0\nfile other.ts\n", "video", cwd=tmp_path)


def test_video_limits(tmp_path):
    frames = np.zeros((2, 2, 2, 3), np.uint8)
    video(tmp_path / "short.avi", frames.repeat(600, 0), 30, "rawvideo")
    ffmpeg("-stream_loop", 90, "-i", tmp_path / "short.avi", "-c", "copy", tmp_path / "long.avi")
    with pytest.raises(RefusedError, match="more than 108000 frames"):
        scenes((tmp_path / "long.avi").read_bytes(), "video")
    with pytest.raises(RefusedError, match="402 x 2 pixels"):
        scenes(video(tmp_path / "narrow.mov", frames.repeat(201, 2), 30), "video")


def test_absent_ffmpeg_is_named(tmp_path):
    with pytest.raises(RefusedError, match="needs FFmpeg"):
        scenes(b"a video", "video", env=os.environ | {"PATH": str(tmp_path)})
