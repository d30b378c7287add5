"""Knows when a pod's containers have really stopped, so that its room may go to another."""

from collections.abc import Set
from pathlib import Path

from gpuslice.agent.cdi import SpecFolder
from gpuslice.model.pod import Pod


class Departures:
    def __init__(self, specs: SpecFolder, kubelet_pods: Path) -> None:
        self._specs = specs
        self._kubelet_pods = kubelet_pods
        self._listed: set[str] = set()
        self._finished: set[str] = set()

    def on_pod(self, pod: Pod, gone: bool) -> None:
        (self._listed.discard if gone else self._listed.add)(pod.metadata.uid)
        # Kubelet calls a pod finished only once its containers have stopped. A deleted one is so for an instant only.
        if pod.finished:
            self._finished.add(pod.metadata.uid)

    def forget_all_but(self, claimed: Set[str]) -> None:
        self._finished &= self._listed | claimed

    def stopped(self, pod_uid: str) -> bool:
        if pod_uid in self._finished:
            return True
        if pod_uid in self._listed:
            return False
        # A force-deleted pod may still run, until kubelet removes its folder. One with no spec is from before a reboot.
        return not (self._specs.of(pod_uid) and (self._kubelet_pods / pod_uid).exists())
