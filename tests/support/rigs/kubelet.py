"""A stand-in for the kubelets of a test cluster: `python kubelet.py FOLDER`, inside a box.

It runs each scheduled pod's command on this machine's own files, in PID and host-name namespaces, and serves
`kubectl exec`. No image is pulled, but one named `slow-on-NODE` seems to take for ever there.
$NODE tells a test's workload where it is.
"""

import contextlib
import json
import os
import shutil
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path
from subprocess import PIPE
from urllib.parse import parse_qs, urlsplit
from urllib.request import Request, urlopen

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

API = "https://127.0.0.1:6443"
PORT = 10250
STDIN, STDOUT, STDERR, STATUS, CLOSE = 0, 1, 2, 3, 255  # the channels of the protocol below
PROTOCOL = "v5.channel.k8s.io"


class Api:
    def __init__(self, folder):
        self._token = (folder / "tokens.csv").read_text().partition(",")[0]
        self._tls = ssl.create_default_context(cafile=folder / "tls.crt")

    def open(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        return urlopen(Request(f"{API}{path}", data, headers, method=method), context=self._tls)

    def __call__(self, method, path, body=None):
        with self.open(method, path, body) as response:
            return json.load(response)

    def wait(self):
        for _ in range(1000):
            with contextlib.suppress(OSError):
                self.open("GET", "/readyz").close()
                self("GET", "/api/v1/namespaces/default")
                return None
            time.sleep(0.1)
        return "the API server did not start"


class Kubelet:
    def __init__(self, api):
        self._api = api
        self._containers = {}  # by the pod's name; None for one that does not run

    def watch(self):
        while True:
            for line in self._api.open("GET", "/api/v1/pods?watch=true"):
                event = json.loads(line)
                pod = event["object"]
                name = pod["metadata"]["name"]
                if event["type"] == "DELETED" or "deletionTimestamp" in pod["metadata"]:
                    if container := self._containers.pop(name, None):
                        container.kill()
                    self._change("DELETE", pod, "?gracePeriodSeconds=0")
                elif pod["spec"].get("nodeName") and name not in self._containers:
                    self._containers[name] = None
                    self._start(pod)

    def _start(self, pod):
        spec = pod["spec"]["containers"][0]
        if spec["image"] == f"slow-on-{pod['spec']['nodeName']}":
            return self._report(pod, "Pending", waiting={"reason": "ContainerCreating"})
        if not shutil.which(spec["command"][0]):
            message = f'exec: "{spec["command"][0]}": executable file not found in $PATH'
            return self._report(pod, "Failed", terminated={"reason": "StartError", "message": message, "exitCode": 128})
        env = {"PATH": os.environ["PATH"], **{each["name"]: each.get("value", "") for each in spec.get("env", [])}}
        env["NODE"] = pod["spec"]["nodeName"]
        unshare = ["unshare", "--pid", "--uts", "--fork", "--mount-proc", "--kill-child"]
        named = ["sh", "-c", 'hostname "$0" && echo && exec "$@" >/dev/null', pod["metadata"]["name"]]
        container = subprocess.Popen([*unshare, *named, *spec["command"]], env=env, stdout=PIPE, stderr=PIPE)
        container.stdout.readline()
        container.env = env
        self._containers[pod["metadata"]["name"]] = container
        self._report(pod, "Running", running={})
        return threading.Thread(target=self._report_end, args=(pod, container), daemon=True).start()

    def _report_end(self, pod, container):
        said, status = container.stderr.read().decode(), container.wait()
        ended = {"exitCode": abs(status), "reason": "Error" if status else "Completed", "message": said}
        self._report(pod, "Failed" if status else "Succeeded", terminated=ended)

    def _report(self, pod, phase, **state):
        spec = pod["spec"]["containers"][0]
        container = {"name": spec["name"], "image": spec["image"], "imageID": "", "restartCount": 0, "state": state}
        status = {"phase": phase, "containerStatuses": [{**container, "ready": phase == "Running"}]}
        self._change("PATCH", pod, "/status", {"status": status})

    def _change(self, method, pod, tail, body=None):
        with contextlib.suppress(OSError):  # it may be gone
            self._api(method, "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"]) + tail, body)

    def exec(self, socket):
        url = urlsplit(socket.request.path)  # /exec/NAMESPACE/POD/CONTAINER?command=...
        container = self._containers[url.path.split("/")[3]]
        first = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text().strip()
        argv = ["nsenter", "-t", first, "--pid", "--uts", "--mount", *parse_qs(url.query, True)["command"]]
        process = subprocess.Popen(argv, env=container.env, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0)
        threading.Thread(target=_feed, args=(socket, process.stdin), daemon=True).start()
        errors = threading.Thread(target=_relay, args=(process.stderr, socket, STDERR), daemon=True)
        errors.start()
        _relay(process.stdout, socket, STDOUT)
        errors.join()
        code = process.wait()
        cause = {"reason": "ExitCode", "message": str(code if code > 0 else 128 - code)}
        failure = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [cause]}}
        with contextlib.suppress(ConnectionClosed):
            socket.send(bytes([STATUS]) + json.dumps(failure if code else {"status": "Success"}).encode())


def _feed(socket, stdin):
    with contextlib.suppress(ConnectionClosed, BrokenPipeError), stdin:
        for message in socket:
            if message[0] == CLOSE:
                return
            view = memoryview(message)[1:]
            while view:
                view = view[stdin.write(view) :]


def _relay(pipe, socket, channel):
    while data := pipe.read(1 << 15):
        with contextlib.suppress(ConnectionClosed):
            socket.send(bytes([channel]) + data)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if "--wait" in sys.argv:
        sys.exit(Api(folder).wait())
    kubelet = Kubelet(Api(folder))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    server = serve(kubelet.exec, "127.0.0.1", PORT, ssl=tls, subprotocols=[PROTOCOL], compression=None, max_size=None)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    kubelet.watch()
