"""SeaweedFS as an S3 server: a storage process, and an S3 gateway that can be stopped and restarted."""

import os
import subprocess
import time
import uuid

import pytest

from tests.support.ports import find_free_ports

BUCKET = "stores"
PORT_OPTIONS = [f"{name}.port{kind}" for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
START_TIMEOUT_SECONDS = 120

on_disk_and_s3 = pytest.mark.parametrize("store_url", ["disk", "s3"], indirect=True)


class S3Server:
    """The gateway listens on ``host``, and everything else on loopback."""

    def __init__(self, program, directory, host="127.0.0.1"):
        ports = dict(zip(PORT_OPTIONS, find_free_ports(len(PORT_OPTIONS)), strict=True))
        s3_port = ports.pop("s3.port")
        s3_grpc_port = ports.pop("s3.port.grpc")
        self.program = program
        self.directory = directory
        self.processes = {}
        self.options = {
            "server": [
                *("-filer", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
                *("-volume.max=100", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"),
                *(f"-{name}={port}" for name, port in ports.items()),
            ],
            "s3": [
                f"-filer=127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}",
                *(f"-ip.bind={host}", f"-port={s3_port}", f"-port.grpc={s3_grpc_port}", "-port.iceberg=0"),
            ],
        }
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{host}:{s3_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": uuid.uuid4().hex,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
        }

    def create_store_url(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex}"

    def start(self):
        """Start the components that are not running, and wait until a put succeeds."""
        import s3fs

        log_path = self.directory / "log"
        with open(log_path, "ab") as log:
            for component in self.options.keys() - self.processes.keys():
                command = [self.program, f"-logdir={self.directory}", component, *self.options[component]]
                self.processes[component] = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        filesystem = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        filesystem.retries = 1
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                filesystem.makedirs(BUCKET, exist_ok=True)
                filesystem.pipe_file(f"{BUCKET}/ready", b"ready")
                return
            except Exception:
                assert all(process.poll() is None for process in self.processes.values()), log_path.read_text()
                time.sleep(0.2)
        raise TimeoutError(log_path.read_text())

    def stop(self, component="s3"):
        process = self.processes.pop(component)
        process.kill()
        process.wait()

    def close(self):
        for component in list(self.processes):
            self.stop(component)
