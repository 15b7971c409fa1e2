"""The database on a small disk of its own, which really fills."""

import os
import shutil
import subprocess

import pytest

from gateway.infra.db.cluster import PrivateCluster
from tests.support.commands import tillwatch
from tests.support.gateway import Gateway
from tests.support.list_schema import migrated_listing
from tests.support.probes import http, status_of
from tests.support.waiting import eventually


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", folder]).returncode:
        pytest.skip("this user may not mount a file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_fails_the_probe_and_doctor_until_there_is_room(disk, tmp_path):
    with PrivateCluster(disk).in_use() as url:
        migrated_listing(url)
        with Gateway(tmp_path, url, {}) as gateway:
            shop = gateway.add_store()
            with (disk / "filler").open("wb") as filler:
                os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free)
            assert shop.http.post("/payment", json={"amount": "5"}).status_code == 503

            def answered():
                """The probe gives the database only two seconds."""
                reply = http.get(f"{gateway.url}/readyz")
                return reply.json()["status"] != "no_database" and reply

            probe = eventually(answered)
            assert (probe.status_code, probe.json()["status"]) == (503, "disk_full")
            doctor = tillwatch(tmp_path, "doctor")
            assert doctor.returncode == 1
            assert "disk is full" in doctor.stdout, doctor.stdout + doctor.stderr

            (disk / "filler").unlink()
            eventually(lambda: status_of(f"{gateway.url}/readyz") == 200)
            shop.create()
