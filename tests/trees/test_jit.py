from functools import partial

from numba.core.caching import IndexDataCacheFile

from diagnostics.trees.jit import jit_kernel, set_compile_callback


def test_kernel_runs_when_cache_write_fails(monkeypatch, tmp_path):
    save_attempts = []

    def raise_disk_full(*_):
        save_attempts.append(1)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    assert (jit_kernel(lambda number: number + 1)(2), save_attempts) == (3, [1])


def add_two(number):
    return number + 2


def test_compile_callback_is_called_only_on_cache_miss(monkeypatch, tmp_path):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    events = []
    for event in ("compiled", "loaded"):
        set_compile_callback(partial(events.append, event))
        assert jit_kernel(add_two)(1) == 3
    monkeypatch.setattr("diagnostics.trees.jit._hash_package_sources", lambda: "changed source hash")
    set_compile_callback(partial(events.append, "compiled again"))
    jit_kernel(add_two)(1)
    assert events == ["compiled", "compiled again"]
