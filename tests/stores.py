"""A throwaway MinIO and web server on loopback."""

import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.server import free_port

MINIO = shutil.which("minio")
KEY, SECRET = "tester", "Plugh-Plugh"
SIGNATURE = "X-Amz-Credential=a%2Fb&X-Amz-Signature=Xyzzy%3D"


def aws_environment(port):
    """Leaves an AWS client nothing to look up, and no other host to turn to."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@contextmanager
def minio(folder):
    """Start a server, and give its port."""
    port = free_port()
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 60
            while not _is_ready(port):
                assert process.poll() is None, "MinIO stopped."
                assert time.monotonic() < deadline, "MinIO did not start."
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def _is_ready(port):
    with suppress(OSError):
        connection = HTTPConnection("127.0.0.1", port, timeout=5)
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False


class _Handler(SimpleHTTPRequestHandler):
    """Serves a folder, but what is under /private only to a signed URL. It lists nothing there."""

    def send_head(self):
        if self.path.startswith("/private") and not self.path.endswith("?" + SIGNATURE):
            return self.send_error(403)
        return super().send_head()

    def log_message(self, *arguments):
        pass


@contextmanager
def web_server(folder):
    """Serve a folder, and give its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
