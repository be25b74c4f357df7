import numpy as np
from tokenizers import Tokenizer

from fctrain.chat.encoder import Encoder
from fctrain.data.token_cache import FILE_NAME, cached_encoder
from tests.samples import PARALLEL, checked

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


def test_a_broken_cache_is_set_aside(open_tiny, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FCTRAIN_CACHE", str(tmp_path))
    (tmp_path / FILE_NAME).write_text("not a database, " * 99)
    with cached_encoder(plain := open_tiny().encoder) as caching:
        assert same(caching.encode(ROW), plain.encode(ROW))
    assert "without the token cache" in caplog.text
