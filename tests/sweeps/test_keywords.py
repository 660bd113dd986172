import pytest
from _pytest.mark.expression import Expression
from hypothesis import given, settings
from hypothesis import strategies as st

from bagbench import InputError
from bagbench.sweeps.keywords import keyword_matcher

ID = "embedding_bag-backward-rows:[10+20]-impl:mine.py:f-cpu"
WORDS = st.sampled_from(["and", "or", "not", "(", ")", "Bag", "cuda", "rows:[10+", "py:f", "True", "1", "a*b", "'"])


@settings(max_examples=600)
@given(st.lists(WORDS, max_size=6).map(" ".join))
def test_k_means_what_it_means_to_pytest(expression):
    try:
        expected = Expression.compile(expression).evaluate(lambda word, **_: word.lower() in ID)
    except SyntaxError:
        with pytest.raises(InputError, match="-k"):
            keyword_matcher(expression)
    else:
        assert keyword_matcher(expression)(ID) == expected
