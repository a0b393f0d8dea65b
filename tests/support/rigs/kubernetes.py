"""A real Kubernetes API server and scheduler in a box. `kubelet.py` stands in for the nodes."""

import contextlib
import json
import os
import secrets
import sys
from pathlib import Path

import pytest

from support.cli import require, wait_for
from support.rigs.box import Box, Rig

# Each node's labels and devices.
NODES = {
    "g1": ({"pool": "a"}, {"nvidia.com/gpu": "8", "rdma/ib": "63"}),
    "g2": ({"pool": "a"}, {"nvidia.com/gpu": "4"}),
    "g3": ({"pool": "b"}, {"amd.com/gpu": "2"}),
    "plain": ({}, {}),
}
# Without the feature gate, the API server would turn kubectl's WebSocket into SPDY on its way to the stand-in.
_START = """
exec 2>servers.log
export GOGC=400  # fewer collections, for less CPU time
etcd --data-dir /run/etcd --unsafe-no-fsync --listen-peer-urls http://127.0.0.1:2380 \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --tls-cert-file tls.crt --tls-private-key-file tls.key \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port 6443 --endpoint-reconciler-type none \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
    --service-account-key-file tls.key --service-account-signing-key-file tls.key --service-account-issuer test \
    --disable-admission-plugins ServiceAccount,TaintNodesByCondition --enable-priority-and-fairness=false \
    --watch-cache=false --feature-gates TranslateStreamCloseWebsocketRequests=false &
until [ -e ready ]; do sleep 0.1; done
kube-scheduler --kubeconfig kubeconfig --secure-port 0 --leader-elect=false &
exec "$PYTHON" -I "$KUBELET" "$PWD"
"""


class Kubernetes:
    def __init__(self, folder):
        for program in ("etcd", "kube-apiserver", "kube-scheduler", "kubectl", "openssl"):
            require(program)
        self.box, self.folder = Box(folder), folder
        self.env = {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "cache"), "GOGC": "off"}

    def start(self):
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        self.box.run("openssl", "req", "-x509", "-nodes", *subject, "-keyout", "tls.key", "-out", "tls.crt")
        token = secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": str(self.folder / "tls.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        kubelet = Path(__file__).with_name("kubelet.py")
        self.box.machine(_START, env={"PATH": os.environ["PATH"], "PYTHON": sys.executable, "KUBELET": kubelet})
        # One light process waits, since each kubectl costs a tenth of a CPU second.
        self.box.run(sys.executable, "-I", kubelet, self.folder, "--wait")
        (self.folder / "ready").touch()
        self.create(*(_node(name, *each) for name, each in NODES.items()))

    def __call__(self, *arguments, **options):
        return self.box.run("kubectl", *arguments, env={"PATH": os.environ["PATH"], **self.env}, **options).stdout

    def create(self, *objects):
        self(
            "create",
            "-f-",
            "--validate=false",
            input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}),
        )

    def get(self, kind):
        return json.loads(self("get", kind, "--all-namespaces", "-ojson"))["items"]

    @contextlib.contextmanager
    def patched(self, node, change, undo, *flags):
        self("patch", "node", node, "--type=merge", "-p", json.dumps(change), *flags)
        try:
            yield
        finally:
            self("patch", "node", node, "--type=merge", "-p", json.dumps(undo), *flags)

    def rig(self, hound, *flags, nodes=(), image="any"):
        """The pods get the test's tag, by which it finds what they leave running."""
        env = [{"name": "HOUND_TEST_TAG", "value": hound.env["HOUND_TEST_TAG"]}]
        template = hound.write("pod.yaml", json.dumps({"spec": {"containers": [{"env": env}]}}))
        flags = ["--kubernetes", "--container", image, "--pod-template", template, *flags]
        return Rig(self.box, flags, list(nodes), self.env)


def _node(name, labels, devices):
    status = {
        "capacity": {"cpu": "8", "memory": "8Gi", "pods": "10", **devices},
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
    }
    taints = [{"key": kind, "value": "present", "effect": "NoSchedule"} for kind in devices if kind.endswith("/gpu")]
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"taints": taints}, "status": status}


@pytest.fixture(scope="session")
def kubernetes_cluster(tmp_path_factory):
    kubernetes = Kubernetes(tmp_path_factory.mktemp("kubernetes"))
    try:
        kubernetes.start()
        yield kubernetes
    finally:
        kubernetes.box.close()


@pytest.fixture
def kubernetes(kubernetes_cluster, hound):
    """No test may leave a pod."""
    yield kubernetes_cluster
    wait_for(lambda: not kubernetes_cluster.get("pods"), 10)


@pytest.fixture
def kubernetes_rig(kubernetes, hound):
    return kubernetes.rig(hound, "--selector", "pool=a", nodes=["g1", "g2"])
