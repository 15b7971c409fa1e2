"""The prebuilt files of bpmn-js, dmn-js and jsQR, which are fetched and never committed.

The build runs this file before any dependency is installed, so it imports none.
"""

import base64
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

FOLDER = Path(__file__).with_name("editor-files")

# Each with the checksum that npm publishes for it.
PACKAGES = {
    "bpmn-js@18.30.0": (
        "x44scrdWZTtTrAGYmz1lajxNg4WsYaGS97Q5V1R0qzrvgZEsHUdpb2dcEB6AfCieAVUgP75I9Jd63SIZb1DfTA=="
    ),
    "dmn-js@17.13.0": (
        "GbPrAEOB5W+2ngloJOMMp7gdIDRETX8q+ltPve8WBu9OYULtPI4qQ94APkCIbU2uGx9BTlNLEcb80yNh3WCYhA=="
    ),
}
_DMN_VIEWS = "shared drd decision-table decision-table-controls literal-expression"
# Our name for each file, which begins as its package's does, and the parts that it is made of.
FILES = {
    "bpmn-modeler.js": ["dist/bpmn-modeler.production.min.js"],
    "bpmn-viewer.js": ["dist/bpmn-navigated-viewer.production.min.js"],
    "bpmn-js.css": ["dist/assets/diagram-js.css", "dist/assets/bpmn-js.css"],
    "bpmn-icons.css": ["dist/assets/bpmn-font/css/bpmn.css"],
    "bpmn.woff2": ["dist/assets/bpmn-font/font/bpmn.woff2"],
    "bpmn-licence.txt": ["LICENSE"],
    "dmn-modeler.js": ["dist/dmn-modeler.production.min.js"],
    "dmn-js.css": [
        "dist/assets/diagram-js.css",
        *(f"dist/assets/dmn-js-{view}.css" for view in _DMN_VIEWS.split()),
        "dist/assets/dmn-font/css/dmn.css",
    ],
    "dmn.woff2": ["dist/assets/dmn-font/font/dmn.woff2"],
    "dmn-licence.txt": ["LICENSE"],
}
VERSION = hashlib.sha256(repr((PACKAGES, FILES)).encode()).hexdigest()[:10]

# Reads merchants' QR codes in the browser. Its name has its version, so it needs no stamp.
SCANNER = "jsqr-1.4.0.js"
_SCANNER_PACKAGE = "jsqr@1.4.0"
_SCANNER_FILES = {"jsqr-licence.txt": ["LICENSE"], SCANNER: ["dist/jsQR.js"]}
_CHECKSUMS = PACKAGES | {
    _SCANNER_PACKAGE: (
        "dxLob7q65Xg2DvstYkRpkYtmKm2sPJ9oFhrhmudT1dZvNFFTlroai3AWSpLey/w5vMcLBXRgOJsbXpdN9HzU/A=="
    )
}

_STAMP = "editors-version.txt"


class FetchError(Exception):
    pass


def are_present() -> bool:
    return (FOLDER / _STAMP).exists() and (FOLDER / _STAMP).read_text() == VERSION


def has_scanner() -> bool:
    return (FOLDER / SCANNER).exists()


def fetch() -> None:
    wanted = [*([] if are_present() else PACKAGES), *([] if has_scanner() else [_SCANNER_PACKAGE])]
    if not wanted:
        return
    try:
        with tempfile.TemporaryDirectory() as downloads:
            files: dict[str, bytes] = {}
            for package in wanted:
                files |= _unpack(package, _download(package, Path(downloads)))
        FOLDER.mkdir(exist_ok=True)
        # The stamp comes last, so that half a fetch counts as none.
        for name, content in {**files, _STAMP: VERSION.encode()}.items():
            (FOLDER / name).write_bytes(content)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FetchError(f"The diagram editors could not be fetched: {error}") from None


def _download(package: str, folder: Path) -> Path:
    npm = shutil.which("npm")
    if npm is None:
        raise FetchError("npm is not installed, and the diagram editors are fetched with it")
    command = [npm, "pack", "--loglevel=error", "--ignore-scripts", package]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=180)
    if finished.returncode:
        cause = " ".join(finished.stderr.split())[:300]
        raise FetchError(f"npm could not fetch {package}: {cause}")
    archive = folder / f"{package.replace('@', '-')}.tgz"
    if hashlib.sha512(archive.read_bytes()).digest() != base64.b64decode(_CHECKSUMS[package]):
        raise FetchError(f"{package} as npm fetched it does not have its pinned checksum")
    return archive


def _unpack(package: str, archive: Path) -> dict[str, bytes]:
    import tarfile

    with tarfile.open(archive) as packed:
        members = {
            member.name.removeprefix("package/"): file.read()
            for member in packed
            if (file := packed.extractfile(member))
        }
    files = {}
    for name, parts in (FILES | _SCANNER_FILES).items():
        if name.startswith(package.replace("@", "-").partition("-")[0]):
            content = b"\n".join(members[part] for part in parts)
            # Static files are served from one flat folder.
            files[name] = content.replace(b"../font/", b"") if name.endswith(".css") else content
    return files
