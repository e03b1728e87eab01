"""Class numbers for a COCO json's categories, the same in every split."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import files_in, list_folder
from gpumosaic.datasets.formats.coco_file import Categories, Category, load, looks_like_coco
from gpumosaic.datasets.formats.splits import SPELLINGS, split_folders, split_in, split_named, without_split
from gpumosaic.datasets.limits import MAX_CLASSES
from gpumosaic.datasets.problems import Problem, quote
from gpumosaic.errors import DatasetError

Key = tuple[str, int]  # a name with its count so far: Roboflow may give a group and a class the same name
# COCO's files for other tasks, which have other categories.
_OTHER_KINDS = ("person_keypoints", "captions", "stuff", "panoptic", "image_info")
_MOST_JSONS = 20  # a folder with more has one for each image


def number_categories(draft: Draft, path: Path, categories: list[Category]) -> dict[Any, int]:
    """Set the names and return each id's class. The other splits count too, since one may lack a category."""
    if repeated := [id_ for id_, count in Counter(category.id for category in categories).items() if count > 1]:
        raise DatasetError(f"{path}: two categories have the id {quote(repeated[0])}. Give each its own.")
    for category in categories:
        if not str(category.name).strip():
            remedy = f"It is called {_name_of(category)}: name it."
            draft.report(Problem(str(path), "a category's name is blank", None, remedy, f"id {quote(category.id)}"))
    own = _ids_by_name(categories)
    order = _order_of_all_splits(draft, path, list(own)) if draft.names is None else _keys(draft.names)
    if len(order) > MAX_CLASSES:
        raise DatasetError(f"{path}: the categories are over the limit of {MAX_CLASSES:,} classes.")
    draft.names = [name for name, _ in order]
    draft.category_ids = [own.get(key) for key in order]
    return {id_: class_ for class_, id_ in enumerate(draft.category_ids) if id_ is not None}


def _name_of(category: Category) -> str:
    return str(category.name).strip() or f"category_{category.id}"


def _keys(names: list[str]) -> list[Key]:
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def _ids_by_name(categories: list[Category]) -> dict[Key, int | str]:
    ordered = sorted(categories, key=lambda c: (0, c.id, "") if isinstance(c.id, int) else (1, len(c.id), c.id))
    return dict(zip(_keys(list(map(_name_of, ordered))), (c.id for c in ordered), strict=True))


def _keys_in(path: Path) -> list[Key]:
    return list(_ids_by_name(load(path, Categories).categories))


def _order_of_all_splits(draft: Draft, path: Path, own: list[Key]) -> list[Key]:
    """Train's categories, then those that only a later split has."""
    members = {path: own}
    namesakes = _namesakes(path)
    for file in sorted(namesakes - {path}):
        try:
            members[file] = _keys_in(file)
        except DatasetError:
            cause = "this split cannot be read, so its categories are not counted"
            draft.report(Problem(str(file), cause, remedy="Mend it: the class numbers may then change."))
    members |= _differently_named(path, own, set(map(_split_of, namesakes)))
    rank = {split: index for index, split in enumerate(SPELLINGS)}
    files = sorted(members, key=lambda file: (rank.get(_split_of(file) or "", 0), file))
    return list(dict.fromkeys(key for file in files for key in members[file]))


def _split_of(path: Path) -> str | None:
    return split_in(f"{_home(path).name}/{path.name}")


def _home(path: Path) -> Path:
    """The folder that a json belongs to, which for one in 'annotations' is the one above."""
    in_annotations = path.parent.name.lower() == "annotations" and split_named(path.parent.parent.name)
    return path.parent.parent if in_annotations else path.parent


def _namesakes(path: Path) -> set[Path]:
    """The json, and those that differ from it only in the split: instances_val.json, or valid/x.json."""
    if split_in(path.name):
        pattern = without_split(path.name)
        return {path, *(file for file in files_in(path.parent, ".json") if without_split(file.name) == pattern)}
    if split_in(path.parent.name):
        return {path, *filter(Path.is_file, (folder / path.name for folder in split_folders(path.parent.parent)))}
    return {path}


def _differently_named(path: Path, own: list[Key], covered: set[str | None]) -> dict[Path, list[Key]]:
    """The categories of the jsons nearby that stand for the splits that are not `covered`."""
    split = _split_of(path)
    found = {}
    for file in _neighbours(path) if split else []:
        is_missing_split = _split_of(file) not in {None, *covered} and _kind(file) == _kind(path)
        if is_missing_split and split not in map(_split_of, _namesakes(file)) and looks_like_coco(file):
            with suppress(DatasetError):  # nothing says that it is meant to be a COCO json
                keys = _keys_in(file)
                if keys and (file.parent != path.parent or set(keys) & set(own)):
                    found[file] = keys
    trains = sorted((file for file in found if _split_of(file) == "train"), key=lambda file: len(found[file]))
    for file in trains[:-1]:
        if found[file] != found[trains[-1]][: len(found[file])]:
            raise DatasetError(
                f"{path}: {file} and {trains[-1]} number the classes differently, and either could be its training "
                "split. Pass names=train.names."
            )
    return found


def _kind(path: Path) -> str | None:
    return next((kind for kind in _OTHER_KINDS if path.name.startswith(kind)), None)


def _neighbours(path: Path) -> list[Path]:
    """The jsons beside this one, and in the folders of the other splits."""
    home, folders = _home(path), [path.parent]
    if split_in(home.name):
        pattern, inner = without_split(home.name), path.parent.relative_to(home)
        siblings = (entry for entry in list_folder(home.parent) if entry.name != home.name)
        folders += [Path(e.path, inner) for e in siblings if split_named(e.name) or without_split(e.name) == pattern]
    return [file for folder in folders if len(files := files_in(folder, ".json")) <= _MOST_JSONS for file in files]
