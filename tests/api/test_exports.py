"""What the shared library shows to the programs that link it."""

import re
import subprocess

from support.command import BIN, ROOT

# For libonnxruntime.so.
ENTRY = "twinrun_onnxruntime_api"


def test_only_the_public_api_is_exported():
    nm = subprocess.check_output(["g++", "-print-prog-name=nm"], text=True).strip()
    listing = subprocess.check_output([nm, "-DCj", "--defined-only", BIN.parent / "lib/libtwinrun.so"], text=True)
    headers = "".join(file.read_text() for file in (ROOT / "include/twinrun").glob("*.h"))
    public = set(re.findall(r"^(?:class|struct) (\w+).*[{}];?$", headers, re.MULTILINE))
    public |= set(re.findall(r"(\w+)(?:\(| =)", headers)) | {"operator"}
    # The sanitizers add a marker to each variable.
    symbols = [symbol for symbol in listing.splitlines() if not symbol.startswith("__odr_asan")]
    assert len(symbols) > 100
    owners = {symbol: re.match(r"(?:[a-z ]+ for )?twinrun::(\w+)", symbol) for symbol in symbols}
    assert [symbol for symbol, owner in owners.items() if not owner or owner[1] not in public] == [ENTRY]
