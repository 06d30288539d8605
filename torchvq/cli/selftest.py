"""`torchvq selftest`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import NEGATIVE, SUCCESS, Command

if TYPE_CHECKING:
    from torchvq.evaluation.selftest import Finding

# Rows are printed as they come, so that a crash still shows how far the test got.
ROW = "{:20}{:>9}{:>9}{:>9}  {}"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_device(parser)


def run(options: Namespace) -> int:
    from torchvq.evaluation.selftest import SelfTest
    from torchvq.kernels import choose_device

    test = SelfTest(choose_device(options.device))
    for key, value in test.machine().items():
        print(f"{key:10}{value}")
    print("\n" + ROW.format("check", "error", "allowed", "speed", "result"), flush=True)
    failed = []
    for finding in test.findings():
        print(_row(finding), flush=True)
        if not finding.passed:
            failed.append(finding.name)
    print("\nSpeed is against the reference on this device, on small inputs.")
    print(f"Failed: {', '.join(failed)}. Please attach this output to a bug report." if failed else "All passed.")
    return NEGATIVE if failed else SUCCESS


def _row(finding: "Finding") -> str:
    error = "" if finding.fault else f"{finding.error:.1e}"
    speed = f"{finding.speed_ratio:.1f}x" if finding.speed_ratio else ""
    result = "ok" if finding.passed else f"FAILED {finding.fault}".rstrip()
    return ROW.format(finding.name, error, f"{finding.tolerance:.0e}", speed, result)


COMMAND = Command(
    summary="check every kernel against the reference, on this hardware",
    add_arguments=add_arguments,
    run=run,
    examples=["", "--device cuda:1"],
    details="The exit status is 1 if any check fails.",
)
