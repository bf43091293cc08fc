"""What the scenarios ask of every drain and roll."""

from lifecycle.kube import paths
from lifecycle.kube.api import Json


def outages(apps, seen):
    """A line for each app that lost a request or had too few Ready pods."""
    found = []
    for app in apps:
        one = seen[app.name]
        if one.failures:
            found.append(f"{app.name} lost {len(one.failures)} of {one.sent} requests, first at {one.failures[0]}")
        if one.fewest_ready < app.must_stay_ready:
            found.append(f"{app.name} fell to {one.fewest_ready} Ready")
    return "\n".join(found)


def detached_pods(cluster, apps):
    pods = [pod for app in apps if app.kind == "Deployment" for pod in cluster.pods(app.name)]
    return [pod.name for pod in pods if "pod-template-hash" not in pod.labels or not pod.metadata.controller]


def unfinished_jobs(cluster):
    def is_finished(job):
        conditions = job["status"].get("conditions", [])
        return any(one["type"] in ("Complete", "Failed") and one["status"] == "True" for one in conditions)

    return [job["metadata"]["name"] for job in cluster.api.items(paths.JOBS, Json) if not is_finished(job)]
