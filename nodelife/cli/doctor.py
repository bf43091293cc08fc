"""`nodelife doctor`."""

from typing import Annotated

from nodelife.cli.common import Context, Format, Kubeconfig, Output, cluster, database, print_json, say, settings
from nodelife.cli.parameters import Option

Blocker = Annotated[int, Option("--wait", min=1, metavar="SECONDS", help="How long a worker may take to answer.")]


def doctor(
    wait: Blocker = 10, output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Check access, permissions, the database, the broker, and that a watcher and workers are at work."""
    from nodelife.doctor.checks import Doctor, Result

    findings = []
    for finding in Doctor(settings(), lambda: cluster(kubeconfig, context), database, wait).examine():
        findings.append(finding)
        if output is Format.TABLE:  # at once: the next check may have to time out
            say(f"{finding.result:<7}  {finding.check:<11}  {' '.join(finding.detail.split())}")
    if output is Format.JSON:
        print_json(findings)
    if any(finding.result is Result.FAILED for finding in findings):
        raise SystemExit(1)
