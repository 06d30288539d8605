"""Finding audio in folders: `<speaker>/...`, or `enroll/` and `test/` of that form."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.audio.headers import HEADERLESS
from torchvq.core.errors import TorchVQError
from torchvq.corpora.corpus import SIDES, VALIDATION, Corpus, Recording, speaker_name

# Some of these cannot be decoded. They are listed so that they are reported, and not passed over.
_MEDIA = """3g2 3ga 3gp 3gpp aa aac aax ac3 adts aif aifc aiff alac alaw amr ape asf au avi awb bwf caf ds2 dsf dss dts
dv eac3 f4a f4v flac flv g722 gsm m2a m2ts m4a m4b m4p m4r m4v mka mkv mov mp2 mp3 mp4 mpa mpc mpeg mpg mpga mts mxf
nist oga ogg ogv opus pcm qcp ra raw rf64 rm rmvb shn silk sln snd sph spx tak ts tta ulaw vob voc vox w64 wav wave
weba webm wma wmv wv wv1 wv2"""
MEDIA_SUFFIXES = {"." + suffix for suffix in _MEDIA.split()} | HEADERLESS.keys()
_STRAYS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
# What corpora call the folder that holds their audio, as in `wav48_silence_trimmed`, `vox1_dev_wav` or `AudioWAV`.
AUDIO_FOLDER = re.compile(
    r"(.*[_-])?(audio)?(wavs?|flac|aac|mp3|m4a|ogg|sph)([\d_-].*)?|audios?|clips|data|recordings|speakers",
    re.IGNORECASE,
)
# And the parts that they come in, as in `dev-clean` or `train_100`.
PART_FOLDER = re.compile(r"(train|dev|test)[_-](clean|other|\d).*", re.IGNORECASE)
# And the groups that they sort speakers into: by sex, or by TIMIT's dialect regions.
GROUP_FOLDER = re.compile(r"(fe)?males?|(wo)?men|dr[1-8]", re.IGNORECASE)
SPEAKER_FIELD = "{speaker}"
PATTERN_EXAMPLE = "data.pattern={speaker}_* for files such as ada_01.wav"
# Each multiplies the time that a name which does not fit can take.
MOST_WILDCARDS = 5

_warn = logging.getLogger(__name__).warning


def entries(folder: Path) -> list[os.DirEntry]:
    """In name order, without hidden files and the leavings of archivers and file systems."""
    try:
        found = [entry for entry in os.scandir(folder) if entry.name[0] != "." and entry.name not in _STRAYS]
    except OSError as error:
        raise TorchVQError(f"{folder}: cannot be listed ({error.strerror}); give a folder that you can read") from None
    return sorted(found, key=lambda entry: entry.name)


def _is_media(entry: os.DirEntry) -> bool:
    return os.path.splitext(entry.name)[1].lower() in MEDIA_SUFFIXES and not os.path.isdir(entry)


def _note_if_broken(entry: os.DirEntry) -> None:
    if entry.is_symlink() and not os.path.exists(entry):
        _warn("%s: is a broken link, and is left out; mend or remove it", entry.path)


def _enclosing(folder: Path) -> set[Path]:
    """`folder` and all above it, by the path typed and by the real one."""
    return {path.resolve() for path in (folder, *Path(os.path.abspath(folder)).parents, *folder.resolve().parents)}


def subfolders(folder: Path) -> list[Path]:
    """Without links that lead back up the tree."""
    above = _enclosing(folder)
    return [path for entry in entries(folder) if os.path.isdir(entry) and (path := Path(entry)).resolve() not in above]


def audio_files(folder: Path, apart: Collection[Path] = ()) -> Iterator[Path]:
    """All audio and video below `folder`.

    Links are followed, but not back up the tree, to a folder already read, or to one of the real paths in `apart`.
    """
    seen = _enclosing(folder)

    def walk(current: Path) -> Iterator[Path]:
        for entry in entries(current):
            if _is_media(entry):
                yield Path(entry)
            elif not os.path.isdir(entry):
                _note_if_broken(entry)
            elif (real := Path(entry).resolve()) not in seen and real not in apart:
                seen.add(real)
                yield from walk(Path(entry))

    return walk(folder)


def speaker_folders(root: Path, may_be_one: bool = False) -> list[Recording]:
    """One sub-folder a speaker. The folders inside a speaker's are its sessions.

    A lone folder of folders may as well hold the speakers, and is refused unless there `may_be_one` speaker.
    """
    folders = subfolders(root)
    apart = {folder.resolve() for folder in folders}
    files = {folder: list(audio_files(folder, apart)) for folder in folders}
    if not any(files.values()):
        remedy = "put each speaker's files in a folder of their name"
        remedy += f", or add {PATTERN_EXAMPLE}" if any(map(_is_media, entries(root))) else ""
        raise TorchVQError(f"{root}: no audio in its sub-folders; {remedy}")
    if deeper := _level_below({folder: paths for folder, paths in files.items() if paths}, may_be_one):
        recordings = speaker_folders(deeper, may_be_one)
        _warn("%s: is not a speaker, so the speakers are taken from below it", deeper)
        _note_left_out(root, [], "is in no speaker's folder")
        return recordings
    _note_left_out(root, [], "is in no speaker's folder")
    for folder in folders:
        if not files[folder]:
            _warn("%s: holds no audio, so it is not a speaker", folder)
    return [
        Recording(speaker_name(folder.name), AudioFile(path), str(path.parent.relative_to(folder)))
        for folder, paths in files.items()
        for path in paths
    ]


def _is_container(folder: Path) -> bool:
    name = folder.name.lower()
    return bool(AUDIO_FOLDER.fullmatch(name) or PART_FOLDER.fullmatch(name))


def _level_below(files: dict[Path, list[Path]], may_be_one: bool) -> Path | None:
    """The folder that holds the speakers, if these folders of audio are not the speakers themselves."""
    first, *others = files
    inner = {path.relative_to(first).parts[0] for path in files[first] if path.parent != first}
    holds_only_folders = all(path.parent != first for path in files[first])
    if others:
        names = f"{first.name}, {others[0].name}"
        if holds_only_folders and all(GROUP_FOLDER.fullmatch(folder.name) for folder in files):
            raise TorchVQError(
                f"{first.parent}: its folders ({names}) are groups of speakers; give one, such as {first}, or "
                "link all the speakers' folders into one. TIMIT takes data=timit"
            )
        parts = (_is_container(folder) or folder.name.lower() in (*SIDES, *VALIDATION) for folder in files)
        if holds_only_folders and all(parts):
            raise TorchVQError(f"{first.parent}: its folders ({names}) are not speakers; give one, such as {first}")
    elif _is_container(first):
        if inner:
            return first
        raise TorchVQError(f"{first}: is not a speaker's folder; rename it if it is, or add {PATTERN_EXAMPLE}")
    elif holds_only_folders and not may_be_one and (len(inner) > 1 or _is_container(first / min(inner))):
        raise TorchVQError(
            f"{first}: would be the only speaker, and holds only folders; if the speakers are in it, give {first}. "
            "If it is one speaker, name them with --speaker or in a manifest"
        )
    return None


def named_files(root: Path, pattern: str) -> list[Recording]:
    """All audio below `root`, with the speaker in each file's name, as `pattern` says."""
    wildcards = {"*": ".*?", "?": ".", SPEAKER_FIELD: "(.+?)"}
    parts = re.split(r"(\*|\?|\{speaker\})", speaker_name(pattern))
    expression = re.compile("".join(wildcards.get(part, re.escape(part)) for part in parts), re.IGNORECASE)
    names_suffix = os.path.splitext(pattern)[1].lower() in MEDIA_SUFFIXES
    recordings = []
    unmatched = []
    for path in audio_files(root):
        if match := expression.fullmatch(speaker_name(path.name if names_suffix else path.stem)):
            recordings.append(Recording(match[1], AudioFile(path)))
        else:
            unmatched.append(str(path))
    if not recordings:
        example = f", such as {os.path.basename(unmatched[0])}" if unmatched else ""
        raise TorchVQError(f"{root}: data.pattern={pattern} fits none of its audio files{example}; correct it")
    if unmatched:
        _warn("%s: does not fit data.pattern, and is left out", _and_more(unmatched))
    return recordings


def check_pattern(pattern: str) -> None:
    if pattern.count(SPEAKER_FIELD) != 1 or pattern.count("*") > MOST_WILDCARDS:
        rule = f"needs {SPEAKER_FIELD} once, and at most {MOST_WILDCARDS} of *"
        raise TorchVQError(f"data.pattern={pattern} {rule}: write it as in {PATTERN_EXAMPLE}")
    if f"{SPEAKER_FIELD}*" in pattern or f"*{SPEAKER_FIELD}" in pattern:
        remedy = "put what parts them between, or a ? for each other character"
        raise TorchVQError(f"data.pattern={pattern} does not say where the speaker ends and * starts: {remedy}")


def _and_more(paths: list[str]) -> str:
    return f"{paths[0]} (and {len(paths) - 1} more)" if len(paths) > 1 else paths[0]


def _note_left_out(root: Path, folders: Sequence[Path], cause: str) -> None:
    """Of `folders`, and of the audio that lies loose in `root`."""
    loose = []
    for entry in entries(root):
        if _is_media(entry):
            loose.append(entry.path)
        else:
            _note_if_broken(entry)
    for path in [*folders, _and_more(loose)] if loose else folders:
        _warn("%s: %s, and is left out; move it to use it", path, cause)


def sides(root: Path) -> dict[str, Path]:
    """The `enroll` and `test` folders that `root` has, under any of their names.

    `enroll/` wins over `train/`. Beside either, a validation folder serves if there is no `test/`.
    """
    folders = {folder.name.lower(): folder for folder in subfolders(root)}
    found = {side: folders[name] for name, side in reversed(SIDES.items()) if name in folders}
    validation = [folders[name] for name in VALIDATION if name in folders]
    return found | {"test": validation[0]} if validation and found.keys() == {"enroll"} else found


def read_folder(root: Path, pattern: str | None = None) -> Corpus:
    def recordings(folder: Path, side: str = "") -> list[Recording]:
        return named_files(folder, pattern) if pattern else speaker_folders(folder, may_be_one=side == "test")

    if found := sides(root):
        others = [path for path in subfolders(root) if path not in found.values() and any(audio_files(path))]
        if len(found) == 2 or not others:
            corpus = Corpus.of_sides({side: recordings(folder, side) for side, folder in found.items()})
            _note_left_out(root, others, "is on neither side of the split")
            return corpus
        if not pattern:
            _warn("%s: is read as a speaker, as there is no pair of enroll and test folders", *found.values())
    return Corpus(unassigned=recordings(root))
