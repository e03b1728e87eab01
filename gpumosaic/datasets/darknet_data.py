"""The reader of a darknet .data file."""

from pathlib import Path

from gpumosaic.datasets.draft import Draft
from gpumosaic.datasets.files import read_text
from gpumosaic.datasets.limits import MAX_SETTINGS_BYTES
from gpumosaic.datasets.names import read_names, settle_names
from gpumosaic.datasets.splits import missing_split, spellings, split_in
from gpumosaic.datasets.yolo import locate, read_yolo
from gpumosaic.errors import DatasetError


def read_darknet_data(draft: Draft, path: Path, split: str) -> None:
    settings = _load(path)
    bases = [path.parent, path.parent.parent]

    def file_under(key: str) -> Path:
        found = Path(locate(settings[key], bases))
        if not found.exists():
            raise DatasetError(f"{path}: {key} points at {found}, which does not exist. Mend the path.")
        return found

    key = next((key for key in spellings(split) if key in settings), None)
    if key is None:
        raise missing_split(path, split, filter(split_in, settings))
    if draft.names is None:
        names = read_names(file_under("names")) if "names" in settings else None
        draft.names = settle_names(names, settings.get("classes"), "classes", path)
    read_yolo(draft, [file_under(key)], bases)


def _load(path: Path) -> dict[str, str]:
    """As in darknet, the first of a repeated key counts, and a line that is no `key = value` is passed over."""
    settings: dict[str, str] = {}
    for line in read_text(path, MAX_SETTINGS_BYTES).splitlines():
        key, _, value = (part.strip() for part in line.partition("="))
        if value and not key.startswith(("#", ";")):
            settings.setdefault(key, value.partition(" #")[0].strip())
    return settings
