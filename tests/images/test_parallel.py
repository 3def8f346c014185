import itertools
import threading
import time

import pytest

from uda.images import cpu_count, ordered_map


@pytest.mark.parametrize("workers", [1, 5])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_results_keep_their_order(workers, count):
    def uneven(n):
        time.sleep(0.002 * (n % 37 == 0))
        return -n

    assert list(ordered_map(uneven, range(count), workers)) == [-n for n in range(count)]


def test_a_few_items_run_side_by_side():
    together = threading.Barrier(3, timeout=10)
    assert sorted(ordered_map(lambda _: together.wait(), range(3), 3)) == [0, 1, 2]


def test_look_ahead_is_bounded_and_closing_ends_the_threads():
    before = set(threading.enumerate())
    items = itertools.count()
    results = ordered_map(str, items, 2)
    assert list(itertools.islice(results, 500))[-1] == "499"
    results.close()
    assert next(items) <= 500 + 128
    assert set(threading.enumerate()) <= before


def test_an_error_comes_after_the_results_before_it():
    seen = []
    with pytest.raises(ZeroDivisionError):
        for result in ordered_map(lambda n: n + 0 // (n - 101), range(200), 2):
            seen.append(result)
    assert seen == list(range(101))


def test_cpu_count_honours_omp_num_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    available = cpu_count()
    for value, expected in {"1": 1, "1,4": 1, "0": available, "many": available, "99999": available}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert cpu_count() == expected


def test_torchruns_processes_share_out_the_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(16), raising=False)
    monkeypatch.setattr("pathlib.Path.read_text", lambda path: "max 100000")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    for value, expected in {"1": 4, "2": 2}.items():  # it sets the first itself
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert cpu_count() == expected
