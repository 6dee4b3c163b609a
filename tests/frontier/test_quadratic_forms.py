import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxfront.models.least_squares.quadratic_forms import DenseForms, PackedForms


@pytest.mark.parametrize("forms_class", [PackedForms, DenseForms])
@pytest.mark.parametrize("d", [1, 2, 5, 6])
def test_quadratic_forms_and_sums_of_outer_products(rng, forms_class, d):
    forms, columns, row_weights = forms_class(d), rng.normal(size=(d, 7)), rng.normal(size=(3, 7))
    matrices, expanded = np.einsum("ln,in,jn->lij", row_weights, columns, columns), forms.expand(columns)
    assert_allclose(forms.unpack(forms.sum_outer_products(row_weights, expanded)), matrices)
    scales = np.array([2, 0, 0.5])
    expected = np.einsum("l,in,lij,jn->ln", scales, columns, matrices, columns)
    assert_allclose(forms.evaluate(forms.pack(matrices), scales, expanded), expected)
