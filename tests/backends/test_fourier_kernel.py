"""DFT and STFT on the vector kernel, against NumPy."""

import numpy as np
import pytest
from support.models import random
from support.pieces import Piece, check_pieces

# Each radix alone and mixed, the largest prime that it takes, and the usual frames of speech models.
LENGTHS = [1, 2, 3, 4, 8, 20, 61, 105, 400, 512]


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def as_parts(y):
    return np.stack([y.real, y.imag], -1).astype(np.float32)


def dft(samples, length, parts, inverse=0, onesided=0, kernel="fourier.highway"):
    def expected(x, **_):
        y = (np.fft.ifft if inverse else np.fft.fft)(as_complex(x), length, axis=1)
        return as_parts(y[:, : length // 2 + 1] if onesided else y)

    text = f"(float[7,{samples},3,{parts}] x) => (y) {{ y = DFT<inverse={inverse}, onesided={onesided}>(x, n, axis) }}"
    return Piece(kernel, text, expected=expected, n=np.int64(length), axis=np.int64(1))


@pytest.mark.parametrize("form", [(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (1, 1, 0)])
def test_lines_of_any_length_are_cut_or_padded(form):
    pieces = [dft(length, length, *form) for length in LENGTHS] + [dft(30, 16, *form), dft(9, 16, *form)]
    check_pieces(*pieces, threads=(1, 3), rtol=1e-6, atol=1e-9)


def test_a_length_with_a_large_prime_factor_goes_to_the_interpreter():
    check_pieces(dft(134, 134, 1, kernel="reference"))


def stft(shape, length, step, onesided, has_window):
    def expected(x, window, **_):
        signal = as_complex(x if x.ndim == 3 else x[..., None])
        frames = np.lib.stride_tricks.sliding_window_view(signal, length, axis=1)[:, ::step]
        y = np.fft.fft(frames * window if has_window else frames)
        return as_parts(y[..., : length // 2 + 1] if onesided else y)

    inputs = "x, step, window" if has_window else 'x, step, "", length'
    text = f"(float[{shape}] x) => (y) {{ y = STFT<onesided={onesided}>({inputs}) }}"
    numbers = {"step": np.int64(step), "length": np.int64(length)}
    return Piece("fourier.highway", text, expected=expected, window=random(length), **numbers)


@pytest.mark.parametrize("has_window", [False, True])
def test_frames(has_window):
    cases = [("2,2000,1", 400, 160, 1), ("3,101", 20, 5, 1), ("1,90,2", 12, 17, 0), ("1,64,1", 64, 1, 0)]
    check_pieces(*(stft(*case, has_window) for case in cases), threads=(1, 3), rtol=1e-6, atol=1e-9)
