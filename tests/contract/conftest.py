import pytest

from harness.s3 import WEED, shared_s3


@pytest.fixture(scope="session", autouse=True)
def early_s3(request):
    """Lets the S3 server's slow start pass while the first tests run."""
    if WEED.exists() and any("s3" in item.name for item in request.session.items):
        shared_s3()
