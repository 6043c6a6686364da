from kernelwatch.measure.interleaved import cores_by_thread


def test_a_gpus_case_does_not_crowd_its_thread_pool_onto_one_core():
    pool = dict.fromkeys(range(100, 108), b"python")
    names = {**pool, 108: b"cuda-EvtHandlr", 109: b"pt_autograd_0"}
    places = cores_by_thread(names, 100, range(8), count=2)
    assert sorted(places[thread] for thread in pool) == list(range(8))
    assert (places[100], places[108], places[109]) == (0, 1, 1)


def test_with_one_core_only_the_main_thread_is_bound():
    assert cores_by_thread({1: b"python", 2: b"python"}, 1, [5], count=None) == {1: 5}
