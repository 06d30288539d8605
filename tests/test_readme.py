"""The README's examples run as written."""

import re
import shlex

from support import ROOT, record, record_speakers
from torchvq.experiments.runs import RUNS

README = (ROOT / "README.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def test_the_examples(command, capsys):
    record_speakers("people", ["Ada", "Bo", "Cy"], range(4))
    record_speakers("speech", ["Ada", "Bo"], range(4))
    record("dee.wav", 3, 0, 10.0)
    record("message.wav", 0, 0)
    record("meeting.wav", 1, 0)
    ran = []
    for line in "".join(blocks("sh")).splitlines():
        words = shlex.split(re.sub(r"^python (train|evaluate)\.py", r"torchvq \1", line), comments=True)
        if words[:1] == ["torchvq"]:
            command(*words[1:]).succeeded()
            ran.append(words[1])
    assert {"train", "evaluate", "enroll", "identify", "verify", "timeline", "remove"} <= set(ran)
    assert list(RUNS.glob("*/metrics.json"))
    exec("".join(blocks("python")), {})
    assert capsys.readouterr().out.startswith("Ada")


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    targets = [(page, link) for page in pages for link in re.findall(r"\]\(([^):#]+)[#)]", page.read_text("utf-8"))]
    assert targets and [(page.name, link) for page, link in targets if not (page.parent / link).exists()] == []
