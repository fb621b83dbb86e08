import io

from statelatch_sidecar.authoring.learning.corpus import Corpus
from tests.authoring.learning.recordings import call, conversation


def corpus_of(conversations):
    corpus = Corpus(io.BytesIO())
    for each in conversations:
        corpus.add(each)
    return corpus


COMMON = [conversation(call("common", n=number)) for number in range(500)]
RARE = [conversation(call("rare", n=number)) for number in range(10)]


def test_a_sample_is_bounded_keeps_the_rare_action_and_ignores_the_order_of_reading():
    samples = [corpus_of(each).sample(6000) for each in (COMMON + RARE, RARE + COMMON[::-1])]
    assert set(RARE) < set(samples[0].values()) == set(samples[1].values())
    assert len(samples[0]) < 60


def test_a_conversation_with_no_call_keeps_its_number():
    assert list(corpus_of([conversation("Hello"), *RARE[:2]]).sample()) == [2, 3]


def test_a_policy_is_tried_on_everything_up_to_a_bound():
    corpus = corpus_of(COMMON)
    assert list(corpus.trial()) == COMMON
    assert len(list(corpus.trial(calls=100))) == 100
