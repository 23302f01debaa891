from evalyard.testing import SandboxConformance


class TestBuiltIn(SandboxConformance):
    pass
