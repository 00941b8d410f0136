"""`export --docker`: a build context for an image that serves one file, with no torch."""

import base64
import hashlib
import importlib.metadata
import io
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path

from mltk.core import files
from mltk.core.contract.kind import KINDS
from mltk.core.errors import MltkError, inform, notice

# What serving imports. rdkit and tokenizers serve some models only, and are pinned if installed.
PACKAGES = tuple(
    """click filelock httptools joblib msgspec numpy onnx onnx-ir openpyxl pandas pillow
    pluggy prometheus-client pyarrow python-multipart rdkit safetensors starlette tokenizers
    uvicorn uvloop""".split()  # noqa: SIM905
)
_MARK = "# Written by mltk export --docker.\n"
_BASE = re.compile(r"FROM python:[\d.]+-slim$", re.MULTILINE)
_WHEEL = re.compile(r"mltk_onnx-\S+\.whl")
_DOCKERFILE = """{mark}FROM python:{python}-slim
WORKDIR /app
COPY requirements.txt {wheel} ./
RUN pip install --no-cache-dir -r requirements.txt && pip install --no-cache-dir --no-deps {wheel}
COPY model.onnx ./
USER 65534
EXPOSE 8000
# It starts only with a key: docker run -p 8000:8000 -e MLTK_API_KEY=... IMAGE
# Where something else guards the port, add "--no-key" to this command.
CMD ["mltk", "serve", "model.onnx", "--host", "0.0.0.0", "--port", "8000"]
"""


def check_context(folder: Path) -> None:
    """Refuse a folder in which the user's own files would be replaced."""
    dockerfile = folder / "Dockerfile"
    ours = dockerfile.is_file() and dockerfile.read_bytes().startswith(_MARK.encode())
    if folder.is_file() or (
        not ours and (dockerfile.exists() or (folder / "requirements.txt").exists())
    ):
        raise MltkError(f"{folder} is in use. Give --docker a folder of its own.")


def write_context(model: Path, folder: Path, kinds: Mapping[str, str] | None = None) -> None:
    """The installed mltk goes along as a wheel, so the image runs the code that was verified.

    `kinds` are the model's kinds of data, each with its package.
    """
    kinds = kinds or {}
    needed = [*PACKAGES, *(name for kind in kinds for name in KINDS[kind].packages)]
    version = importlib.metadata.version("mltk-onnx")
    wheel, python = f"mltk_onnx-{version}-py3-none-any.whl", "{}.{}".format(*sys.version_info)
    dockerfile, requirements = folder / "Dockerfile", folder / "requirements.txt"
    usual = _DOCKERFILE.format(mark=_MARK, python=python, wheel=wheel)
    earlier = _WHEEL.sub(wheel, dockerfile.read_text("utf-8")) if dockerfile.exists() else usual
    if edited := _steps(_BASE.sub(f"FROM python:{python}-slim", earlier)) != _steps(usual):
        notice(f"Kept the edits in {dockerfile}. Delete it for a new one.")
    files.write(dockerfile, (earlier if edited else usual).encode())
    listed = requirements.read_text("utf-8").splitlines() if requirements.exists() else []
    added = [f"{line}\n" for line in listed if _name(line) not in ("onnxruntime", *needed)]
    files.write(requirements, "".join([*_pins(needed), *added]).encode())
    files.write(folder / wheel, _wheel(f"mltk_onnx-{version}.dist-info"))
    files.write(folder / "model.onnx", model.read_bytes())
    if lacking := set(kinds.values()) - {"mltk-onnx", *map(_name, listed)}:
        notice(
            f"Add {' and '.join(sorted(lacking))} to {requirements}. Without it the image cannot "
            "read this kind of data, and answers only tensors."
        )
    inform("The image will need a key to start: docker run -p 8000:8000 -e MLTK_API_KEY=... IMAGE")


def _steps(dockerfile: str) -> list[str]:
    return [line for line in dockerfile.splitlines() if line.strip() and line[0] != "#"]


def _name(requirement: str) -> str:
    return re.split(r"[^\w-]", requirement.strip().lower())[0]


def _pins(packages: Iterable[str]) -> Iterator[str]:
    import onnxruntime  # Its distribution has several names, and the image is for the CPU.

    yield f"onnxruntime=={onnxruntime.__version__}\n"
    for name in packages:
        with suppress(importlib.metadata.PackageNotFoundError):
            yield f"{name}=={importlib.metadata.version(name)}\n"


def _wheel(info: str) -> bytes:
    package, installed = (
        Path(str(resources.files("mltk"))),
        importlib.metadata.distribution("mltk-onnx"),
    )
    members = {
        f"mltk/{p.relative_to(package).as_posix()}": p.read_bytes() for p in files.files_in(package)
    }
    members |= {
        f"{info}/{n}": str(installed.read_text(n)).encode()
        for n in ("METADATA", "entry_points.txt")
    }
    members[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = f"{info}/RECORD,,\n"
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(member).digest()).rstrip(b"=")
            record += f"{name},sha256={digest.decode()},{len(member)}\n"
            archive.writestr(name, member)
        archive.writestr(f"{info}/RECORD", record)
    return content.getvalue()
