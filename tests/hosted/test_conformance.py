import pytest

from evalyard.testing import SandboxConformance


class TestHosted(SandboxConformance):
    @pytest.fixture
    def backend(self, provider):
        return provider.make()
