"""What people bring in place of a model, a tensor or a settings file."""

import gzip
import io
import struct
import zipfile

import pytest
from support.command import DIGITS, refusal

MODEL = DIGITS / "model.onnx"


def zipped(name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, "contents")
    return stream.getvalue()


HEADER = b'{"w":{"dtype":"F32","shape":[0],"data_offsets":[0,0]}}'
KINDS = {
    "empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "HTML page": b"\r\n<!-- saved -->\n<HTML lang=en><body>Sign in</body></HTML>",
    "UTF-16": '{"graph": {}}'.encode("utf-16"),
    "Markdown fence": b'```json\n{"graph": {}}\n```',
    "PyTorch": zipped("model/data.pkl"),
    "gzip": gzip.compress(b"contents", mtime=0),
    "safetensors": struct.pack("<Q", len(HEADER)) + HEADER,
}
USES = {
    **dict.fromkeys(["a.onnx", "a.json", "a.onnxtxt", "a.textproto"], lambda file: [file]),
    **dict.fromkeys(["a.npy", "a.npz", "a.pb"], lambda file: [MODEL, "--input", f"image={file}"]),
    "tuned.json": lambda file: [MODEL, "--config", file],
}


@pytest.mark.parametrize("name", USES)
def test_each_kind_is_named_for_each_format(name, tmp_path):
    for words, contents in KINDS.items():
        (tmp_path / name).write_bytes(contents)
        assert words in refusal("run", *USES[name](tmp_path / name)).partition(f"{name}': ")[2]
