"""Secrets that we make are random enough for a fast hash, and only the hash is stored."""

import hashlib


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
