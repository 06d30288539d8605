"""Nothing is lost: the gallery file under kills, a full disk, other writers, readers and damage."""

import multiprocessing
import os
import random
import resource
import signal
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

from support import record, record_speakers
from torchvq import Gallery, TorchVQError
from torchvq.cli import main as cli
from torchvq.core import tensor_file
from torchvq.gallery import store

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")

NAMES = ["al", "bo", "cy"]
# Forked, so that each child need not import torch again.
FORK = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    Gallery(folder / "voices", codebook=16).enroll(record_speakers(folder / "people", NAMES, range(2)))
    return (folder / "voices").read_bytes()


@pytest.fixture(scope="module")
def newcomer(tmp_path_factory):
    return record(tmp_path_factory.mktemp("newcomer") / "di.wav", 3, 0)


@pytest.fixture
def path(original, tmp_path):
    (tmp_path / "voices").write_bytes(original)
    return tmp_path / "voices"


def names_in(path):
    return [speaker.name for speaker in Gallery(path).list()]


def beside(path):
    return {entry.name: entry.stat().st_size for entry in path.parent.iterdir() if entry != path}


def start(prepare, *arguments):
    """A `torchvq` command in a process of its own, which calls `prepare` first."""

    def child():
        prepare()
        sys.exit(cli.run([str(argument) for argument in arguments]))

    (process := FORK.Process(target=child, daemon=True)).start()
    return process


def status_of(process):
    process.join(120)
    process.kill()
    return process.exitcode


def killed_at(event, naming, by=signal.SIGKILL):
    def watch(seen, arguments):
        if seen == event and naming in str(arguments[0]):
            signal.raise_signal(by)

    def prepare():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
        sys.addaudithook(watch)

    return prepare


def disk_full(reaction):
    """Files stop at a size well short of a gallery's. The signal's default reaction is death, in mid-write."""

    def prepare():
        signal.signal(signal.SIGXFSZ, reaction)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    return prepare


KILLS = {
    "reading audio": killed_at("open", "di.wav"),
    "before writing": killed_at("tempfile.mkdtemp", ".partial-"),
    "in mid-write": disk_full(signal.SIG_DFL),
    "before the swap": killed_at("os.rename", ".partial-"),
    "after the swap": killed_at("shutil.rmtree", ".partial-"),
}


@pytest.mark.parametrize("moment", KILLS)
def test_a_kill_leaves_the_old_gallery_or_the_new_and_the_next_change_tidies_up(path, original, newcomer, moment):
    assert status_of(start(KILLS[moment], "enroll", path, newcomer, "--speaker=di")) < 0
    assert names_in(path) == [*NAMES, "di"] if moment == "after the swap" else path.read_bytes() == original
    left = [entry for entry in path.parent.iterdir() if entry != path]
    assert len(left) == 1 + (moment not in ("reading audio", "before writing"))
    assert not any(entry.stat().st_mode & 0o077 for entry in left)
    Gallery(path).remove(*NAMES)
    assert beside(path) == {".voices.lock": 0}


def test_ctrl_c_has_its_own_status_and_leaves_nothing_half_written(path, original):
    assert status_of(start(killed_at("os.rename", ".partial-", signal.SIGINT), "remove", path, "al")) == 130
    assert path.read_bytes() == original and beside(path) == {".voices.lock": 0}


def test_a_full_disk_is_an_error_that_changes_nothing(path, original, newcomer, capfd):
    assert status_of(start(disk_full(signal.SIG_IGN), "enroll", path, newcomer, "--speaker=di")) == 2
    assert path.read_bytes() == original and beside(path) == {".voices.lock": 0}
    (line,) = capfd.readouterr().err.splitlines()
    assert str(path) in line and "is unchanged" in line


def test_processes_that_enroll_at_once_all_end_up_in_a_new_gallery(tmp_path):
    names, path = ["p0", "p1", "p2", "p3"], tmp_path / "new/voices"
    people, together = record_speakers(tmp_path, names, [0]), FORK.Barrier(len(names))
    children = [start(together.wait, "enroll", path, people / n, "--speaker", n, "--recipe=paper") for n in names]
    assert [status_of(child) for child in children] == [0] * len(names) and names_in(path) == names


def test_a_forked_child_answers_after_its_parent_has(path, newcomer):
    gallery = Gallery(path)
    expected = gallery.identify(newcomer).candidates[0]
    with FORK.Pool(1) as pool:
        found = pool.apply_async(gallery.identify, [newcomer]).get(60).candidates[0]
    assert found.speaker == expected.speaker and found.score == pytest.approx(expected.score, abs=0.01)


def test_threads_get_whole_answers_while_others_change_the_gallery(path, newcomer):
    gallery, finished = Gallery(path), threading.Event()

    def ask():
        seen, last = set(), False
        while not last:
            last = finished.wait(0.02)
            seen.add(" ".join(sorted(found.speaker for found in gallery.identify(newcomer, top=9).candidates)))
        return seen

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(ask) for _ in range(2)]
        writers = [pool.submit(gallery.enroll, newcomer, "di"), pool.submit(Gallery(path).remove, "al")]
        failures = [writer.exception() for writer in writers]
        finished.set()
    assert failures == [None, None]
    for reader in readers:
        assert {"bo cy di"} <= reader.result() <= {"al bo cy", "al bo cy di", "bo cy", "bo cy di"}


def test_only_the_owner_can_read_it_and_a_link_stays_a_link(path, newcomer):
    (link := path.with_name("link")).symlink_to(path)
    mask = os.umask(0)
    try:
        Gallery(link).enroll(newcomer, "di")
        Gallery(link).save(path.with_name("copy"))
    finally:
        os.umask(mask)
    assert link.is_symlink() and names_in(path) == names_in(path.with_name("copy")) == [*NAMES, "di"]
    assert {stat.S_IMODE(entry.stat().st_mode) for entry in path.parent.iterdir()} == {0o600}


def test_nothing_of_a_removed_speaker_is_left(path, newcomer):
    before = tensor_file.read(path)
    Gallery(path).enroll(newcomer, "Dionysia")
    assert b"Dionysia" in path.read_bytes()
    Gallery(path).remove("Dionysia")
    after = tensor_file.read(path)
    torch.testing.assert_close(after[0], before[0])
    assert b"Dionysia" not in path.read_bytes() and beside(path) == {".voices.lock": 0}


def test_a_read_only_gallery_answers_and_is_not_changed(path, original, newcomer):
    path.chmod(0o400)
    with pytest.raises(TorchVQError, match="is read-only"):
        Gallery(path).enroll(newcomer, "di")
    assert len(Gallery(path).identify(newcomer).candidates) == 3 and path.read_bytes() == original


def relabel(path, version):
    tensor_file.write(path, *tensor_file.read(path), format=store.FORMAT, version=version)


OTHERS = {
    "empty": (lambda path: path.write_bytes(b""), "not a torchvq gallery"),
    "audio": (lambda path: record(path, 0, 0, format="WAV"), "not a torchvq gallery"),
    "pickle": (lambda path: torch.save({"names": NAMES}, path), "not a torchvq gallery"),
    "weights": (lambda path: save_file({"weight": torch.ones(3)}, path), "not a torchvq gallery"),
    "newer": (lambda path: relabel(path, str(store.VERSION + 1)), "upgrade torchvq"),
    "flipped": (lambda path: path.write_bytes(path.read_bytes()[:-4] + b"flip"), "is damaged"),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_any_other_file_is_refused_by_name_and_never_overwritten(command, path, newcomer, kind):
    opened_earlier, (spoil, words) = Gallery(path), OTHERS[kind]
    spoil(path)
    contents = path.read_bytes()
    for verb, *rest in (["enroll", newcomer, "--speaker=di"], ["remove", "al"], ["identify", newcomer], ["list"]):
        command(verb, path, *rest).refused(path, words)
    with pytest.raises(TorchVQError, match=words):
        opened_earlier.enroll(newcomer, "di")
    assert path.read_bytes() == contents


def test_a_copy_overwrites_nothing(path, newcomer):
    for target in (path, newcomer):
        contents = target.read_bytes()
        with pytest.raises(TorchVQError, match=target.name):
            Gallery(path).save(target)
        assert target.read_bytes() == contents


def test_a_damaged_gallery_is_refused_by_name_or_answers_as_before(path, original, newcomer):
    expected, chance, refused = Gallery(path).identify(newcomer), random.Random(0), 0
    header = 8 + int.from_bytes(original[:8], "little")
    for _ in range(200):
        at = chance.randrange(chance.choice([8, header, header, len(original)]))
        patch = chance.choice([chance.randbytes(1), chance.randbytes(8), b"%d" % chance.randrange(10), bytes(64)])
        path.write_bytes(original[:at] + chance.choice([b"", *[patch + original[at + len(patch) :]] * 3]))
        try:
            assert Gallery(path).identify(newcomer) == expected
        except TorchVQError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            refused += 1
    assert refused > 150
