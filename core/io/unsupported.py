"""Data that is known and not read: says what it is, and what can be done with it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

from mltk.core.errors import MltkError, counted, printable
from mltk.core.files import files_in

HEAD = 512  # Bytes that tell a format.
SQLITE = b"SQLite format 3\0"
_AS_CSV = "Save the table as CSV, Parquet, xlsx or SQLite."
_TYPES_NAMED = 6
_AS_TEXT = "Put the text in a table, with a row for each document."


@dataclass(frozen=True)
class Format:
    what: str
    mend: str
    suffixes: str
    signature: bytes = b"(?!)"  # A pattern for its first bytes, which no text has.


IMAGE = Format(
    "an image",
    "It is for a family that takes images, such as cnn.",
    "png jpg jpeg tif tiff bmp gif webp",
    rb"\x89PNG|\xff\xd8\xff",
)
SOUND = Format(
    "sound",
    "It is for a family that takes sound, such as cnn.",
    "wav flac mp3 ogg opus m4a aac aif aiff wma",
    rb"RIFF....WAVE|fLaC[\0\x80]|OggS\0|ID3[\x02-\x04]\0|FORM....AIF|....ftypM4A",
)
VIDEO = Format(
    "video",
    "Video is not supported. Save frames of it as images, and train on those.",
    "mp4 m4v mov avi mkv webm wmv flv mpg mpeg",
    rb"RIFF....AVI |\x1aE\xdf\xa3|\0...ftyp(isom|mp4|qt)",
)
_FORMATS = (
    IMAGE,
    SOUND,
    VIDEO,
    Format("a photo in HEIC", "Save the photos as JPEG or PNG.", "heic heif"),
    Format("an SQLite database", "Give it a name that ends in .sqlite.", "", SQLITE),
    Format("a DuckDB database", _AS_CSV, "duckdb", rb".{8}DUCK.\0"),
    Format("an Access database", _AS_CSV, "mdb accdb", rb"\0\x01\0\0Standard (Jet|ACE)"),
    Format("an old or encrypted Office file", _AS_CSV, "xls", rb"\xd0\xcf\x11\xe0"),
    Format("a spreadsheet in a format that is not read", _AS_CSV, "ods numbers xlsb"),
    Format("a PDF document", f"{_AS_TEXT} Save a table in it as CSV.", "pdf", rb"%PDF-\d"),
    Format("an XML document", _AS_CSV, "", rb"(\xef\xbb\xbf)?<\?xml "),
    Format("a Word document", _AS_TEXT, "docx"),
    Format("an HDF5 or NetCDF file", _AS_CSV, "h5 hdf5 nc", rb"\x89HDF|CDF[\x01\x02\x05]"),
    Format(
        "a NumPy array", f"{_AS_CSV} Python's mltk.train takes arrays.", "npy npz", rb"\x93NUMPY"
    ),
    Format("an Arrow, Avro or ORC file", _AS_CSV, "feather arrow avro orc", rb"ARROW1\0|Obj\x01"),
    Format(
        "a file of SPSS, Stata, SAS, R or MATLAB",
        _AS_CSV,
        "sav sas7bdat rds rdata",
        rb"\$FL[23]@|<stata_dta>|RDX[23]\n|X\n\0\0\0|MATLAB \d\.\d MAT",
    ),
    Format(
        "a medical scan",
        "Save its slices as PNG or TIFF images, and train on those.",
        "dcm nii",
        rb".{128}DICM\x02\0",
    ),
    Format(
        "a pickle",
        f"It is never opened, since that can run code. {_AS_CSV}",
        "pkl pickle joblib pt pth",
        rb"\x80[\x02-\x05]",
    ),
    Format("a model", "The data comes after the model, or after the family's name.", "onnx"),
    Format("a Parquet file", "Give it a name that ends in .parquet.", "", rb"PAR1\x15"),
    Format(
        "a workbook",
        "Give it a name that ends in .xlsx.",
        "",
        rb"PK\x03\x04.*(xl/|docProps/|\[Content_T)",
    ),
    Format(
        "compressed by gzip", "Unpack it, or give it a name that ends in .gz.", "", rb"\x1f\x8b"
    ),
    Format(
        "an archive",
        "Unpack it, and name the file or the folder that it holds.",
        "zip tar tgz 7z rar bz2 xz zst",
        rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|BZh\d1AY&|\xfd7zXZ|\(\xb5/\xfd|.{257}ustar(\0|  \0)",
    ),
)
_BY_SUFFIX = {suffix: each for each in _FORMATS for suffix in each.suffixes.split()}


def format_named(name: str, read: Collection[str] = ()) -> Format | None:
    """Return the format that a file's name shows, unless its suffix is one that is `read`."""
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix[1:]
    return None if suffix in read else _BY_SUFFIX.get(suffix)


def check_name(path: Path) -> None:
    """Refuse a file whose name ends as those of a format that is not read."""
    if known := format_named(path.name):
        raise MltkError(f"{path} is {known.what}. {known.mend}")


def check_content(path: Path, head: bytes) -> None:
    """Refuse a file that was to be read as text, if its first bytes are of another format."""
    if known := next((f for f in _FORMATS if re.match(f.signature, head, re.DOTALL)), None):
        raise MltkError(f"{path} is {known.what}. {known.mend}")


def check_folder(folder: Path, read: Collection[str] = ()) -> None:
    """Refuse to train on a folder that is mostly of files that are not read."""
    formats = {path.relative_to(folder): format_named(path.name, read) for path in files_in(folder)}
    others = Counter(known for known in formats.values() if known not in (None, IMAGE))
    if others and 2 * others.total() > len(formats):
        [(known, _)] = others.most_common(1)
        first = next(path for path, own in formats.items() if own is known)
        assert known
        raise MltkError(
            f"{folder} holds {file_types(formats)}. {first} is {known.what}. {known.mend}"
        )


def file_types(files: Iterable[Path]) -> str:
    """Count files by their endings, as in `14 files (12 .mp4, 2 .txt)`, for a message."""
    endings = Counter(printable(file.suffix.lower()[:12]) or "with no ending" for file in files)
    if not endings:
        return "no files"
    types = [f"{count:,} {ending}" for ending, count in endings.most_common(_TYPES_NAMED)]
    if len(endings) > _TYPES_NAMED:
        types.append("and others")
    return f"{counted(endings.total(), 'file')} ({', '.join(types)})"
