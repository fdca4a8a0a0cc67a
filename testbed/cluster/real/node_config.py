"""Writes the configuration of one node's containerd, runc, network plugin, kubelet and kube-proxy."""

import json
import shlex
from pathlib import Path

from testbed import tools
from testbed.artifacts import conda, images
from testbed.cluster.client import Object
from testbed.cluster.real import network
from testbed.cluster.real.network import Node


def write(folder: Path, node: Node, proxy_kubeconfig: Path) -> None:
    (folder / "cni").mkdir(parents=True)
    (folder / "cni" / "pods.conflist").write_text(json.dumps(_pod_network(node)))
    (folder / "containerd.toml").write_text(_containerd(folder))
    (folder / "kubelet.json").write_text(json.dumps(_kubelet(folder)))
    (folder / "kube-proxy.json").write_text(json.dumps(_kube_proxy(node, proxy_kubeconfig)))
    (folder / "resolv.conf").write_text(f"nameserver {network.GATEWAY}\n")
    (folder / "mounts.json").write_text(json.dumps(images.mounts()))
    (folder / "runc").write_text(_runc_wrapper(folder))
    (folder / "runc").chmod(0o755)


def _pod_network(node: Node) -> Object:
    addresses = {"type": "host-local", "subnet": node.pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
    # Without hairpin mode, a pod's call to a Service hangs when the pod itself is chosen.
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": addresses}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}


def _containerd(folder: Path) -> str:
    return f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # It would create /opt/containerd.

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{conda.programs()}/lib/cni"
conf_dir = "{folder}/cni"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
BinaryName = "{folder}/runc"
"""


def _runc_wrapper(folder: Path) -> str:
    runc, jq, mounts = (shlex.quote(str(p)) for p in (tools.path("runc"), tools.path("jq"), folder / "mounts.json"))
    return f"""\
#!/bin/sh
# Edits each new container's spec: no cgroup, and the testbed's programs for an image that asks for them.
set -e
bundle= previous=
for argument; do
  if [ "$previous" = --bundle ]; then bundle=$argument; fi
  previous=$argument
done
if [ -n "$bundle" ]; then
  edit='del(.linux.cgroupsPath, .linux.resources)'
  own="$bundle/rootfs/{images.WANTS_MOUNTS}"
  if [ -e "$own" ]; then edit="$edit"' | .mounts = $extra[0] + $own[0] + .mounts'; else own=/dev/null; fi
  {jq} --slurpfile extra {mounts} --slurpfile own "$own" "$edit" "$bundle/config.json" > "$bundle/edited.json"
  mv "$bundle/edited.json" "$bundle/config.json"
fi
exec {runc} --rootless=true "$@"
"""


def _kubelet(folder: Path) -> Object:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDomain": "cluster.local",
        "clusterDNS": [network.GATEWAY],
        "resolvConf": str(folder / "resolv.conf"),
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # A user namespace may not make cgroups, set machine-wide sysctls or lower OOM scores.
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "failSwapOn": False,
        # The machine's memory and disk are not the node's to police.
        "localStorageCapacityIsolation": False,
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "kubeAPIQPS": 500,
        "kubeAPIBurst": 1000,
    }


def _kube_proxy(node: Node, kubeconfig: Path) -> Object:
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig)},
        "hostnameOverride": node.name,
        "clusterCIDR": network.POD_RANGE,
        "mode": "nftables",
        # Masquerading brings every reply back through the rules, whether or not the kernel filters bridges.
        "nftables": {"masqueradeAll": True, "minSyncPeriod": "100ms"},
        "oomScoreAdj": 0,
        # Zero leaves these machine-wide settings alone.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }
