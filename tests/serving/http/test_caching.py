from recbole_rgcf.serving.http.caching import ResponseCache


def test_least_recently_used_body_is_evicted():
    cache = ResponseCache(25_000)
    for key in "aabc":
        cache.store_body(key, key.encode() * 10_000)
        cache.get_body("a")
    assert [cache.get_body(key) for key in "abc"] == [b"a" * 10_000, None, b"c" * 10_000]
