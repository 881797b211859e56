def set_policy(home, text):
    home.mkdir(exist_ok=True)
    (home / "policy.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
