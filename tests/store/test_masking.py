"""No credential survives masking, and nothing else is touched."""

import base64
import html
import json
import random
import shlex
import string
from urllib.parse import quote, quote_plus

import pytest

from evalyard.runtime import secrets
from evalyard.runtime.secrets import MASK, mask, remember, remember_variables

KEY = "sk-Zq81mXw4Lp07vBn3Tt"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


def b64(text):
    return base64.b64encode(text.encode()).decode()


ENCODINGS = {
    "plain": str,
    "base64": b64,
    "url-safe": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    "wrapped": lambda text: base64.encodebytes(text.encode()).decode(),
    "wrapped in a diff": lambda text: ENCODINGS["wrapped"](text).replace("\n", "\r\n+"),
    "wrapped in JSON": lambda text: json.dumps(ENCODINGS["wrapped"](text)),
    "base64 in a URL": lambda text: quote(b64(text), safe=""),
    "base64 in PHP's JSON": lambda text: json.dumps(b64(text)).replace("/", "\\/"),
    "hex": lambda text: text.encode().hex(),
    "percent": quote,
    "percent twice": lambda text: quote(quote(text, safe=""), safe=""),
    "form": quote_plus,
    "JSON": json.dumps,
    "JSON in JSON": lambda text: json.dumps(json.dumps(text, ensure_ascii=False)),
    "repr": repr,
    "bytes": lambda text: repr(text.encode()),
    "HTML": html.escape,
    "shell": shlex.quote,
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_no_credential_survives_in_any_encoding(name):
    """Masked text is the same for any credential of its size, but for the bits at each edge."""
    encode, rng = ENCODINGS[name], random.Random(name)
    for _ in range(12):
        alphabet = string.ascii_letters + rng.choice(["0123456789-_", string.punctuation + "é鍵"])
        value = "k" + "".join(rng.choices(alphabet, k=rng.randint(14, 70))) + "z"
        secrets._known = set()
        remember(value)
        before, after = "." * rng.randint(0, 60), "." * rng.randint(0, 5)
        left = mask(encode(before + value + after))
        assert MASK in left, value
        # What is left is no longer than the surroundings alone, and a Base64 group at each edge.
        assert len(left.replace(MASK, "")) <= len(encode(before + after)) + 9, (value, left)
        assert mask(left) == left


@pytest.mark.parametrize(
    "name",
    [
        "PGPASSWORD",
        "OPENAI_APIKEY",
        "OPENAI_API_KEYS",
        "GITHUB_PAT",
        "DB_PASS",
        "MYSQL_PWD",
        "NPM_AUTHTOKEN",
        "SSH_PASSPHRASE",
        "AZURE_KEY2",
        "SLACK_WEBHOOK_URL",
        "apiKey",
        "x-api-key",
        "Authorization",
    ],
)
def test_names_that_hold_credentials(name):
    remember_variables({name: KEY})
    assert mask(f"got {KEY}.") == "got [masked]."


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DATABASE_URL", "postgres://app:hunter2@db/shop", "hunter2"),
        ("DATABASE_URL", "postgres://app:p%40ss%2Fword@db/shop", "p@ss/word"),
        ("DATABASE_URL", "jdbc:postgresql://app:p/a#s@1@db:5432/shop", "p/a#s@1"),
        ("REDIS_URL", f"redis://:{KEY}@cache", KEY),
        ("PROXY", "http://admin:admin@proxy", b64("admin:admin")),
        ("DB", "Server=db;User Id=app;Password=hunter2;", "hunter2"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"team=a,Authorization=Bearer {KEY}", KEY),
        ("OPENAI_API_KEYS", f"sk-other-0123456789, {KEY}", KEY),
        ("OPENAI_API_KEYS", json.dumps(["sk-other-0123456789", KEY]), KEY),
        ("DB_PASS", "s3cr3t!", "s3cr3t!"),
        ("PGPASSWORD", "swordfish", "swordfish"),
        ("options", {"api_key": KEY}, KEY),
    ],
)
def test_a_credential_inside_a_value_is_masked_on_its_own(name, value, secret):
    remember_variables({name: value})
    assert mask(f"got {secret} back") == "got [masked] back"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("401 for url 'https://bob:{}@example.com/a'", "pw"),
        ("postgres://app:{}@db:5432/shop", "p@ss:w0rd"),
        ('{{"url": "amqp:\\/\\/guest:{}@mq"}}', "guest2"),
        ("redis://:{}@cache", "123456"),
        ("https://{}@example.com/a.git", "ghp_0123456789abcdefghij"),
        ("GET https://example.com/v1?alt=sse&key={} failed", KEY),
        ("{{'Authorization': 'Bearer {}'}}", KEY),
        ("> authorization: Basic {}", b64("bob:pw")),
    ],
)
def test_an_unknown_credential_is_masked_where_its_place_gives_it_away(text, secret):
    assert mask(text.format(secret)) == text.format(MASK)


def test_innocent_text_is_left_alone(tmp_path):
    innocent = {
        "PWD": "/home/someone/project",
        "FIRST_PASS_MODEL": "gpt-4o-mini-2024-07-18",
        "KEYBOARD_LAYOUT": "us-international",
        "TOKENIZER": "bert-base-uncased",
        "MONKEY": "capuchin-and-friends",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
        "OLLAMA_API_KEY": "not-needed",
        "MAX_TOKENS": "100000",
        "POSTGRES_PASSWORD": "postgres",
        "PASSWORD_POLICY": "standard",
        "DOCS": "http://localhost:8000/users/bob@example.com?sort=name-and-date",
    }
    remember_variables({**innocent, "API_KEY": KEY})
    text = "\n".join(innocent.values()) + (
        '\n{"url":"http://localhost:8000","mail":"a@b.c"} [\'http://a:80\',\'a@b.c\']'
        " postgres://app:${PASSWORD}@db https://u:$TOKEN@h https://u:<password>@h ssh://git@host:22"
        " postgres://user:password@localhost"
        " Authorization: Bearer YOUR_API_KEY_GOES_HERE https://h/?key=name sk-Zq81 \ud800"
    )
    assert mask(text) is text


def test_credentials_that_overlap_are_masked_whole():
    remember("abcdefgh01234567"), remember("01234567ijklmnop"), remember("n" * 12)
    assert mask("<abcdefgh01234567ijklmnop> \\" + "n" * 12) == "<[masked]> \\[masked]"
