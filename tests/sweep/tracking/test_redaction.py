import pytest

from sweep.tracking.redaction import redact_secrets


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("https://me:s3cret@host:5000/path", "https://me:***@host:5000/path"),
        ("postgresql://me:s3c@r/et@host/db", "postgresql://me:***@host/db"),
        ("postgresql://host/db?user=me&password=s3cret&ssl=1", "postgresql://host/db?user=me&password=***&ssl=1"),
        ("http://t0ken@host:5000", "http://***@host:5000"),
        ("http://0123456789abcdef0123:xyz@mlflow", "http://***:***@mlflow"),
        ("http://host/?api_key=a+b&token=t0k&page=2", "http://host/?api_key=***&token=***&page=2"),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
        ("http://t0ken:x@host/experiments", "http://***:***@host/experiments"),
        ("http://host:5000", "http://host:5000"),
    ],
)
def test_redact_secrets_masks_uri_credentials(uri, expected, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert redact_secrets(f"cannot reach {uri}") == f"cannot reach {expected}"


def test_redact_secrets_masks_url_decoded_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:p%40ss@host")
    assert redact_secrets("p%40ss, p@ss") == "***, ***"
