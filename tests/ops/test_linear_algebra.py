import numpy as np
import pytest
from support.checks import check_node, check_refused, operators_in_plan
from support.models import ints, random, single_node

PRODUCTS = [
    ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
    ("bqnc,bnchw->bqnhw", [(2, 3, 4, 5), (2, 4, 5, 2, 3)]),
    ("ab, bc, cd -> da", [(2, 3), (3, 4), (4, 5)]),
    ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
    ("ijk,ljk->i", [(2, 1, 4), (5, 3, 1)]),
    ("i,j->ji", [(2,), (3,)]),
    ("ij,ij", [(2, 3), (2, 3)]),
    ("ijk,jkl", [(2, 0, 3), (0, 3, 4)]),
    ("bA", [(2, 3)]),
    (",i->i", [(), (3,)]),
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("equation", "shapes"), PRODUCTS)
def test_einsum(equation, shapes, dynamic):
    inputs = [random(*shape, seed=i) for i, shape in enumerate(shapes)]
    check_node("Einsum", inputs, np.einsum(equation, *inputs), equation=equation, dynamic=dynamic)


def test_the_cpu_backend_writes_einsum_as_products_unless_it_takes_a_diagonal():
    def plan(equation):
        return operators_in_plan(single_node("Einsum", [random(3, 3, 3)] * 2, equation=equation, dynamic=True)[0])

    assert "Einsum" not in plan("abc,dbc->da")
    assert plan("aac,dbc->da") == ["Einsum"]


def test_einsum_diagonal_keeps_all_bits_of_int64():
    x = ints(2**60, 5, 7, 1).reshape(2, 2)
    check_node("Einsum", [x, ints(1, 3)], np.array(2**60 + 3), equation="ii,i", rtol=0, atol=0)


@pytest.mark.parametrize(
    ("equation", "word"),
    [
        ("ij", "terms"),
        ("ij,j", "rank"),
        ("ij,ij", "length"),
        ("ii,jk", "length"),
        ("ij,jk->x", "output"),
        ("i.,jk", "malformed"),
    ],
)
def test_einsum_refusals(equation, word):
    check_refused(*single_node("Einsum", [random(2, 3), random(3, 4)], equation=equation), word)


def test_det_pivots_and_keeps_nan():
    x = random(4, 5, 5, dtype=np.float64)
    x[0, 0, 0] = x[1, :, 2] = 0
    expected = np.linalg.det(x)
    x[2, 4, 4] = expected[2] = np.nan
    check_node("Det", [x], expected, rtol=1e-12, atol=0)


def test_det_of_empty_and_oblong_matrices():
    check_node("Det", [random(2, 0, 0)], np.ones(2, np.float32))
    check_refused(*single_node("Det", [random(2, 3)]), "square")
