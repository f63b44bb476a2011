import pytest
from pyarrow import fs

from vae.support.s3 import open_s3_filesystem


@pytest.mark.parametrize(
    ("bucket", "variables", "expected_region"),
    [
        ("in-tokyo", {"AWS_REGION": "eu-west-1"}, "ap-northeast-1"),
        ("unreachable", {"AWS_REGION": "eu-west-1"}, "eu-west-1"),
        ("in-tokyo-too", {"AWS_REGION": "cn-north-1"}, "cn-north-1"),
        ("on-my-server", {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_REGION": "garage"}, "garage"),
    ],
)
def test_open_s3_filesystem_uses_bucket_region(bucket, variables, expected_region, monkeypatch):
    def resolve_region(name):
        if name == "unreachable":
            raise OSError("no route")
        return "ap-northeast-1"

    monkeypatch.setattr(fs, "resolve_s3_region", resolve_region)
    monkeypatch.setattr(fs, "S3FileSystem", dict)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert open_s3_filesystem(f"s3://{bucket}/sweeps")[0]["region"] == expected_region
