"""What the examples in gdlab's docstrings take as given."""

import doctest

import jax
import pytest

import gdlab


@pytest.fixture(autouse=True)
def _names_for_examples(request):
    if isinstance(request.node, pytest.DoctestItem):
        names = request.getfixturevalue("doctest_namespace")
        names.update(gdlab=gdlab, jax=jax)
        for example in doctest.DocTestParser().get_examples(gdlab.methods.__doc__):
            exec(example.source, names)
