"""A GPU array without the CUDA extra."""

import sys

import pytest

import centroidal as ct
from centroidal._kernels._backend import NumpyBackend

ADVICE = r"centroidal\[cuda12\] or centroidal\[cuda13\]"


@pytest.fixture(autouse=True)
def no_kernels(monkeypatch):
    monkeypatch.setattr(NumpyBackend, "on_cuda", True)
    monkeypatch.setitem(sys.modules, "centroidal._kernels._cuda", None)


def test_the_portable_path_takes_over():
    with pytest.warns(RuntimeWarning, match=ADVICE):
        fit = ct.kmeans([0, 1, 10, 11], 2, init=[0, 3])
    assert fit.labels.tolist() == [0, 0, 1, 1]


def test_asking_for_the_kernels_is_an_error():
    with ct.config(kernels="cuda"), pytest.raises(ImportError, match=ADVICE):
        ct.kmeans([0, 1, 10, 11], 2)
