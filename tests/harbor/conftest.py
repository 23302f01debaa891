import subprocess

import pytest

from evalyard.sandboxes.backends.docker_images import archive
from tests.harbor.tasks import BASE_IMAGE
from tests.support import REPOSITORY


@pytest.fixture(scope="session")
def harbor():
    """Runs Python code where the `harbor` package is installed, and gives what it prints."""
    python = REPOSITORY / ".tools" / "harbor" / "bin" / "python"
    if not python.exists():
        pytest.skip("the harbor package is not installed: run .ci/install-harbor")

    def run(code, *args):
        done = subprocess.run([python, "-I", "-c", code, *args], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def redis_image(docker_api):
    """The test image with conda-forge's Redis in it."""
    prefix, tag = REPOSITORY / ".tools" / "redis", "evalyard-test-redis:latest"
    if not prefix.exists():
        pytest.skip("Redis is not installed: run .ci/install-compose")
    if not docker_api.images(tag):
        wanted = ("bin/redis-server", "lib/libssl.so.3", "lib/libcrypto.so.3")
        names = [str(it.relative_to(prefix)) for glob in wanted for it in prefix.glob(glob)]
        recipe = (
            f"FROM {BASE_IMAGE}\nCOPY . /redis\nCMD /redis/bin/redis-server --protected-mode no"
        )
        with archive(prefix, names, {"Dockerfile": recipe.encode()}) as context:
            list(docker_api.build(fileobj=context, custom_context=True, tag=tag, rm=True))
    return tag
