import numpy as np
import pytest
from support.checks import check_node, check_refused
from support.models import random, single_node

EXACT = {"rtol": 1e-10, "atol": 1e-10}


def parts(z):
    return np.stack([z.real, z.imag], -1)


def number(value):
    return np.array(value, np.int64)


@pytest.mark.parametrize("length", [1, 8, 13, 100_003])
@pytest.mark.parametrize("inverse", [0, 1])
def test_dft_cuts_or_pads_to_any_length(length, inverse):
    x = random(10, 1, 2, dtype=np.float64)
    expected = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1], length, 0)
    check_node("DFT", [x, number(length), number(-3)], parts(expected), inverse=inverse, **EXACT)


@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (20, 2)])
def test_the_default_axis_changed_in_opset_20(opset, axis):
    x = random(2, 5, 6, 1, dtype=np.float64)
    check_node("DFT", [x], parts(np.fft.rfft(x[..., 0], axis=axis)), opset=opset, onesided=1, **EXACT)


@pytest.mark.parametrize("length", [5, 8, 9, 14])
def test_real_signal_from_half_a_spectrum(length):
    x = random(2, 5, 2, dtype=np.float64)
    expected = np.fft.irfft(x[..., 0] + 1j * x[..., 1], length)[..., None]
    check_node("DFT", [x, number(length)], expected, onesided=1, inverse=1, **EXACT)


def test_stft_of_a_complex_signal():
    x, window = random(2, 20, 2, dtype=np.float64), random(6, dtype=np.float64)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0] + 1j * x[..., 1], 6, 1)[:, ::4]
    check_node("STFT", [x, number(4), window], parts(np.fft.fft(frames * window)), onesided=0, **EXACT)


def test_mel_filters_of_a_speech_model():
    check_node("MelWeightMatrix", [number(80), number(400), number(16000), np.float32(20), np.float32(7600)])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "word"),
    [
        ("DFT", [random(1, 4, 3)], {}, "1 or 2"),
        ("DFT", [random(1, 4, 2)], {"onesided": 1}, "onesided"),
        ("DFT", [random(1, 4, 1), number(0)], {}, "dft_length"),
        ("DFT", [random(1, 4, 1), None, number(2)], {}, "last axis"),
        ("STFT", [random(1, 4, 1), number(0), None, number(2)], {}, "frame_step"),
        ("STFT", [random(1, 4, 1), number(1), None, number(5)], {}, "do not fit"),
        ("MelWeightMatrix", [number(4), number(16), number(8000), np.float32(-1), np.float32(9)], {}, "edges"),
    ],
)
def test_refusals(op, inputs, attributes, word):
    check_refused(*single_node(op, inputs, **attributes), word)
