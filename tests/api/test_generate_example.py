from support.command import twinrun
from support.networks import decoder, greedy_tokens


def test_the_example_gives_the_tokens_of_a_run_without_a_cache(saved):
    prompt = [3, 41, 7]
    expected = greedy_tokens(decoder(), prompt, 40)
    assert len(set(expected)) > 3
    printed = twinrun(saved(decoder()), 40, *prompt, program="twinrun-generate").stdout
    assert list(map(int, printed.split())) == expected
