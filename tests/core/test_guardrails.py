import pytest

from ferrum.core.guardrails import mask_secrets, redact, secrets_in

LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("export API_KEY={} && make", "abcd"),
        ("PGPASSWORD={} psql", "my.pass"),
        ("STRIPE_KEY='{}'", "two words"),
        ('{{"client_secret": "{}", "a": 1}}', "s3cret"),
        (r"{{\"apiKey\":\"{}\"}}", "s3cret"),
        ('os.environ["GH_TOKEN"] = "{}"', "s3cret"),
        ("db:\n  password: {}\n", "swordfish"),
        ("aws_secret_access_key = {}", "wJalr/K7MDENG+bPxRfi"),
        ("get(token=f(password={}", "hunter2"),
        ("https://example.org/?access_token={}", "f00ba4"),
        ("curl -H 'Authorization: Basic {}' x", "dXNlcjpwYXNz"),
        ('"authorization": "Bearer {}"', "opaque"),
        ("sent Bearer {}", "0123456789abcdef"),
        ("Set-Cookie: {}\n", "sid=12; theme=dark"),
        ("curl -s -u me:{} x", "pw"),
        ("login --password {} -v", "hunter2"),
        ("redis://:{}@cache:6379/0", "p@ss"),
        ("https://{}@example.org/a.git", "0123456789abcdef01234"),
        ("jwt {} end", "eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln"),
        (r"a\n{}\nb", "ghp_" + "a1" * 18),
        ("id {}", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("a\n{}\nb", f"{BEGIN}\n2\t{LINE}\n3\tab==\n4\t{END}"),
        (f"{{}}\n{END}", LINE),
        (f"{BEGIN}\n{{0}}\n{{0}}", LINE),
    ],
    ids=range(24),
)
def test_a_secret_is_masked_and_what_is_round_it_stays(around, secret):
    masked = mask_secrets(around.format(secret))
    assert masked == around.format("[secret]") == mask_secrets(masked)


@pytest.mark.parametrize(
    "text",
    [
        "token = next(tokens)",
        "Client(api_key=api_key, token=self.token, max_tokens=4096)",
        "def login(password: str, token: Token | None = None):",
        "if token == expected: tokenizer = 'bert-base'",
        'API_KEY=$API_KEY SECRET="${SECRET}" TOKEN="" PWD=/work',
        "Authorization: Bearer $TOKEN",
        "http://localhost:8000/a@b ssh://git@example.org:22/a",
        "KeyError: 'name'; key=value; SyntaxError: Unexpected token: identifier",
        "commit 0123456789abcdef0123456789abcdef01234567 in src/home/index.ts, task-runner-2",
    ],
)
def test_code_and_errors_stay_readable(text):
    assert redact(text) == text


def test_home_folders_become_a_tilde():
    text = r"/srv/me/a /srv/men /home/al/b file:///Users/al C:\Users\al\c"
    assert redact(text, home="/srv/me/") == r"~/a /srv/men ~/b file://~ ~\c"


def test_what_refuses_a_commit_goes_by_shape_alone():
    assert not list(secrets_in("API_KEY=abcd1234 postgres://me:pw@db Authorization: Bearer abc123"))
    assert [secret.kind for secret in secrets_in("ghp_" + "a1" * 18)] == ["a GitHub token"]


@pytest.mark.parametrize("between", ["\n", "\nVersion: GnuPG v2\n\n", "\n> ", '\\n" +\n    "'])
def test_a_private_key_is_found_after_headers_and_quotes(between):
    assert [secret.kind for secret in secrets_in(BEGIN + between + LINE)] == ["a private key"]
    assert not list(secrets_in(f"{BEGIN}{between}...{between}{END}{between}{LINE}"))
