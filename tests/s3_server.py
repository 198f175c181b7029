"""A real S3 server on loopback: SeaweedFS, from the PATH or from where .ci/run installs it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

KEY, SECRET = "test-key-id", "test-secret-0f3c9a"
PROGRAM = shutil.which("weed") or shutil.which("weed", path=Path(sys.prefix, "seaweedfs", "bin"))
_SERVICES = ("master", "volume", "filer", "s3")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def client_environment(port):
    """All that botocore might look for, so that it reads nobody's own credentials and asks no other host."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


class S3Server:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        flags = [f"-{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        self._ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self.port = self._ports["-s3.port"]
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))

    def start(self):
        options = {
            **{"-dir": self.folder, "-ip": "127.0.0.1", "-ip.bind": "127.0.0.1", "-master.telemetry": "false"},
            **{"-s3": "true", "-s3.config": self.folder / "s3.json", "-s3.port.iceberg": 0, **self._ports},
            **{"-master.volumeSizeLimitMB": 64, "-volume.max": 100, "-volume.minFreeSpace": "10MiB"},
            **{"-master.electionTimeout": "1s", "-volume.preStopSeconds": 0},
        }
        with (self.folder / "log").open("ab") as log:
            command = [PROGRAM, "server", *(f"{flag}={value}" for flag, value in options.items())]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)

    def wait(self):
        for _ in range(1200):
            assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.port)):
                    return
            time.sleep(0.1)
        raise TimeoutError("SeaweedFS did not start.")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        import s3fs

        endpoint = f"http://127.0.0.1:{self.port}"
        return s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)
