"""One process that plays the kubelet of every sandbox node.

Run as `python -m nodelife.sandbox.kubelet KUBECONFIG FOLDER`. FOLDER holds the state of the hosts, and SIGUSR1 says
that it has changed.
"""

import functools
import heapq
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec

from lifecycle.kube.api import STRATEGIC, Api, Event
from lifecycle.kube.errors import ApiError, UnreachableError
from nodelife.sandbox import pods
from nodelife.sandbox.hosts import Host, Hosts
from nodelife.sandbox.pods import Pod, Step

PODS = "/api/v1/pods"
BOUND = {"fieldSelector": "spec.nodeName!="}
WRITERS = 8
RETRY_SECONDS = 0.2
RACE_SECONDS = 0.02  # for the watch to bring the change that beat our write

_decode = msgspec.json.Decoder(Pod).decode


@dataclass(frozen=True)
class Plan:
    step: Step
    due: float


class Kubelet:
    def __init__(self, api: Api, hosts: Hosts) -> None:
        self._api = api
        self._hosts = hosts
        self._changed = threading.Condition()  # guards the three below
        self._pods: dict[str, Pod] = {}
        self._plans: dict[str, Plan] = {}
        self._timers: list[tuple[float, str]] = []

    def watch(self) -> None:
        version = ""
        while True:
            try:
                version = version or self._list()
                for event in self._api.watch(PODS, version, BOUND, seconds=300):
                    version = self.receive(event)
            except (ApiError, UnreachableError) as error:
                print(error, flush=True)
                if isinstance(error, ApiError) and error.code == 410:
                    version = ""
                time.sleep(RETRY_SECONDS)

    def receive(self, event: Event) -> str:
        """Take in one event, and return the version to resume from."""
        if event.type == "BOOKMARK":  # not a valid pod: its containers are null
            return str(msgspec.json.decode(event.object)["metadata"]["resourceVersion"])
        pod = _decode(event.object)
        if event.type == "DELETED":
            self._forget(pod.metadata.uid)
        else:
            self._consider(pod)
        return pod.metadata.resource_version

    def work(self) -> None:
        """Hand each step to a writer when it falls due."""
        writers = ThreadPoolExecutor(WRITERS)
        with self._changed:
            while True:
                wait = self._timers[0][0] - time.monotonic() if self._timers else 60
                if wait > 0:
                    self._changed.wait(min(wait, 60))
                else:
                    writers.submit(self._act, heapq.heappop(self._timers)[1])

    def follow_nodes(self) -> None:
        """Look again at the pods of each node that goes down or comes back."""
        while True:
            signal.sigwait({signal.SIGUSR1})
            host_of = functools.cache(self._hosts.of)
            with self._changed:
                for pod in self._pods.values():
                    host = host_of(pod.spec.node_name, pod.metadata.namespace)
                    if pod.metadata.uid in self._plans or pods.next_step(pod, host):
                        self._consider(pod)

    def _list(self) -> str:
        pages = list(self._api.pages(PODS, Pod, BOUND))
        found = {pod.metadata.uid: pod for page in pages for pod in page.items or ()}
        for uid in self._pods.keys() - found.keys():
            self._forget(uid)
        for pod in found.values():
            self._consider(pod)
        print("watching pods", flush=True)
        return pages[0].metadata.version

    def _forget(self, uid: str) -> None:
        with self._changed:
            self._pods.pop(uid, None)
            self._plans.pop(uid, None)

    def _host_of(self, pod: Pod) -> Host:
        return self._hosts.of(pod.spec.node_name, pod.metadata.namespace)

    def _next_step(self, pod: Pod) -> tuple[Step, float] | None:
        return pods.next_step(pod, self._host_of(pod))

    def _consider(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        with self._changed:
            self._pods[uid] = pod
            if not (wanted := self._next_step(pod)):
                self._plans.pop(uid, None)
                return
            step, delay = wanted
            due, earlier = time.monotonic() + delay, self._plans.get(uid)
            # Another change to the pod does not restart its clock, though a shorter delay brings the step forward.
            if earlier is None or earlier.step is not step or due < earlier.due:
                self._schedule(uid, Plan(step, due))

    def _schedule(self, uid: str, plan: Plan) -> None:
        self._plans[uid] = plan
        heapq.heappush(self._timers, (plan.due, uid))
        self._changed.notify()

    def _act(self, uid: str) -> None:
        with self._changed:
            plan = self._plans.get(uid)
            if plan is None or plan.due > time.monotonic():  # this timer was for an earlier plan
                return
            pod = self._pods[uid]
            wanted = self._next_step(pod)
            if wanted is None or wanted[0] is not plan.step:  # its node went down, or came back, a moment ago
                self._consider(pod)
                return
        try:
            self._write(pod, plan.step)
        except (ApiError, UnreachableError) as error:
            raced = isinstance(error, ApiError) and error.code in (404, 409)
            if not raced:
                print(error, flush=True)
            self._conclude(uid, plan, retry_after=RACE_SECONDS if raced else RETRY_SECONDS)
        else:
            self._conclude(uid, plan, retry_after=None)

    def _conclude(self, uid: str, plan: Plan, *, retry_after: float | None) -> None:
        with self._changed:
            if self._plans.get(uid) is not plan:  # an event overtook the write
                return
            if retry_after is None:
                del self._plans[uid]
            else:
                self._schedule(uid, Plan(plan.step, time.monotonic() + retry_after))

    def _write(self, pod: Pod, step: Step) -> None:
        if step is Step.REMOVE:
            self._api.delete(pod.path, uid=pod.metadata.uid, grace_seconds=0)
            return
        status = pods.status_after(pod, step, self._host_of(pod))
        # The version keeps a late write from undoing what someone else just did to the pod.
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        self._api.patch(f"{pod.path}/status", patch, msgspec.Raw, content_type=STRATEGIC)


def main(kubeconfig: str, folder: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})  # before any thread starts, for sigwait
    kubelet = Kubelet(Api.connect(kubeconfig, manager="kubelet"), Hosts(Path(folder)))
    for loop in (kubelet.work, kubelet.follow_nodes):
        threading.Thread(target=loop, daemon=True).start()
    kubelet.watch()


if __name__ == "__main__":
    main(*sys.argv[1:])
