"""A short, stable hash, fit for a key, a label or a file's name."""

import hashlib

LENGTH = 20


def digest(*parts: str | bytes) -> str:
    encoded = (p.encode(errors="surrogatepass") if isinstance(p, str) else p for p in parts)
    return hashlib.sha256(b"\0".join(encoded)).hexdigest()[:LENGTH]
