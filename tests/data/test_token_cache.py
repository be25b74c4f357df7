import sqlite3
from contextlib import closing

import numpy as np
import pytest
from tokenizers import Tokenizer

from fctrain.chat.encoder import Encoder
from fctrain.data.token_cache import FILE_NAME, cached_encoder
from tests.samples import ONE_CALL, PARALLEL, checked

ROW = checked(PARALLEL)


def same(one, other):
    return (
        np.array_equal(one.ids, other.ids)
        and np.array_equal(one.loss_mask, other.loss_mask)
        and one.ids.dtype == np.int32
    )


def test_the_second_time_nothing_is_tokenised_unless_the_tokenizer_changed(open_tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("FCTRAIN_CACHE", str(tmp_path))
    plain = open_tiny().encoder
    other = Encoder(plain.dialect, Tokenizer.from_str(plain.tokenizer.to_str()))
    other.tokenizer.add_tokens(["goats"])
    expected = plain.encode(ROW), other.encode(ROW)
    for encoder, wanted in zip((plain, other), expected, strict=True):
        with cached_encoder(encoder) as caching:
            assert same(caching.encode(ROW), wanted)
    monkeypatch.delattr(Encoder, "tokenize")
    with cached_encoder(plain) as caching:
        assert same(caching.encode(ROW), expected[0]) and not same(*expected)


def flip_a_bit(path):
    with closing(sqlite3.connect(path)) as database, database:
        for key, value in database.execute("SELECT key, value FROM tokens").fetchall():
            database.execute(
                "UPDATE tokens SET value = ? WHERE key = ?", [value[:-9] + bytes([value[-9] ^ 1]) + value[-8:], key]
            )


def swap_the_entries(path):
    with closing(sqlite3.connect(path)) as database, database:
        keys, values = zip(*database.execute("SELECT key, value FROM tokens"), strict=True)
        database.executemany("UPDATE tokens SET value = ? WHERE key = ?", zip(values[::-1], keys, strict=True))


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


def overwrite(path):
    path.write_text("not a database, " * 99)


@pytest.mark.parametrize("damage", [flip_a_bit, swap_the_entries, truncate, overwrite])
def test_a_damaged_cache_is_made_again_with_a_warning(open_tiny, tmp_path, monkeypatch, caplog, damage):
    monkeypatch.setenv("FCTRAIN_CACHE", str(tmp_path))
    plain = open_tiny().encoder
    expected = {row: plain.encode(row) for row in (ROW, checked(ONE_CALL))}

    def encodes_correctly():
        with cached_encoder(plain) as caching:
            return all(same(caching.encode(row), encoded) for row, encoded in expected.items())

    assert encodes_correctly()
    damage(tmp_path / FILE_NAME)
    assert encodes_correctly() and "made again" in caplog.text
    monkeypatch.delattr(Encoder, "tokenize")
    assert encodes_correctly()


def test_a_cache_that_cannot_be_opened_is_done_without(open_tiny, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FCTRAIN_CACHE", str(tmp_path))
    (tmp_path / FILE_NAME).mkdir()
    with cached_encoder(plain := open_tiny().encoder) as caching:
        assert same(caching.encode(ROW), plain.encode(ROW))
    assert "without the token cache" in caplog.text
