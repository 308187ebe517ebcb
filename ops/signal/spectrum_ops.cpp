// Fourier transforms and mel filters. The last axis of a signal holds a real number, or a real and an imaginary part.
#include "ops/common/op.h"
#include "ops/signal/fourier.h"
#include "ops/signal/fourier_error.h"
#include "ops/signal/spectrum.h"

namespace twinrun {
namespace {

int64_t positive_scalar(const ShapeContext& c, int input, std::string_view name) {
  c.require_type(input, kIndices);
  const int64_t value = c.int_scalar(input);
  if (value < 1 || value > std::numeric_limits<int32_t>::max())
    c.fail("{} is {}; expected a number from 1 to 2^31 - 1", name, value);
  return value;
}

void require_parts(const ShapeContext& c, bool allows_real, bool allows_complex) {
  const Dim& parts = c.dim(0, -1);
  if (!parts.is_number() || (allows_real && parts == 1) || (allows_complex && parts == 2)) return;
  if (allows_real && allows_complex)
    c.fail("the last axis of '{}' has length {}; expected 1 or 2", c.input_name(0), parts);
  c.fail("the last axis of '{}' has length {}; with onesided it must be {}", c.input_name(0), parts,
         allows_real ? 1 : 2);
}

/// `first` and `stride` count samples.
Signal read_signal(const std::vector<double>& values, int64_t parts, int64_t first, int64_t stride, int64_t length) {
  Signal signal(length);
  for (int64_t i = 0; i < length; ++i) {
    const double* sample = &values[(first + i * stride) * parts];
    signal[i] = {sample[0], parts == 2 ? sample[1] : 0};
  }
  return signal;
}

void write_signal(const Signal& signal, std::vector<double>& values, int64_t parts, int64_t first, int64_t stride,
                  int64_t length) {
  for (int64_t i = 0; i < length; ++i) {
    double* sample = &values[(first + i * stride) * parts];
    sample[0] = signal[i].real();
    if (parts == 2) sample[1] = signal[i].imag();
  }
}

bool gives_real_signal(const NodeView& node) { return node.flag_attr("onesided") && node.flag_attr("inverse"); }

void dft_shape(ShapeContext& c) {
  c.require_type(2, {DType::i64});
  c.require_rank(0, 2, kMany);
  const bool gives_real = gives_real_signal(c), gives_half = c.flag_attr("onesided") && !gives_real;
  require_parts(c, !gives_real, !gives_half);
  c.set_dims(0, unknown_dims(c.rank(0)));
  const int axis = dft_axis(c);
  const Dim length = dft_length(c, axis);
  Dims dims = c.dims(0);
  dims[axis] = gives_half ? length / 2 + 1 : length;
  dims.back() = gives_real ? 1 : 2;
  c.set_dims(0, std::move(dims));
}

/// The whole spectrum of a real signal of this length, from its first half.
Signal mirrored(Signal half, size_t length) {
  half.resize(length);
  for (size_t i = length / 2 + 1; i < length; ++i) half[i] = std::conj(half[length - i]);
  return half;
}

void dft_reference(ReferenceContext& c) {
  std::vector<double> y(c.output().size());
  if (y.empty()) return;
  const Shape in = c.shape(0), out = c.output_shape();
  const std::vector<double> x = c.doubles(0);
  const int axis = dft_axis(c);
  const int64_t length = dft_length(c, axis).number();
  const int64_t outer = element_count(in, 0, axis), inner = element_count(in, axis + 1, in.size() - 1);
  const FourierTransform transform(length);
  const bool is_inverse = c.flag_attr("inverse"), gives_real = gives_real_signal(c);
  for (int64_t line = 0; line < outer * inner; ++line) {
    const auto first = [&](const Shape& shape) { return line / inner * shape[axis] * inner + line % inner; };
    Signal signal = read_signal(x, in.back(), first(in), inner, in[axis]);
    if (gives_real) signal = mirrored(std::move(signal), length);
    signal = is_inverse ? transform.inverse(std::move(signal)) : transform.forward(std::move(signal));
    write_signal(signal, y, out.back(), first(out), inner, out[axis]);
  }
  c.store(0, y);
}

void dft_error(ErrorContext& c) { bound_fourier(c, dft_axis(c), dft_length(c, dft_axis(c)).number()); }

void stft_shape(ShapeContext& c) {
  c.require_same_type({0, kStftWindow});
  c.set_dims(0, {Dim::symbol(), Dim::symbol(), Dim::symbol(), 2});
  // torch writes a real signal without the last axis.
  c.require_rank(0, 2, 3);
  const bool gives_half = c.flag_attr("onesided", true);
  if (c.rank(0) == 3) require_parts(c, true, !gives_half);
  const Dim frame = stft_length(c), spare = c.dim(0, 1) - frame;
  c.require_dims(kStftWindow, {frame});
  if (frame == 0 || (spare.is_number() && spare.number() < 0)) {
    c.fail("frames of {} samples do not fit a signal of {}", frame, c.dim(0, 1));
  }
  const Dim frames = spare / positive_scalar(c, kStftStep, "frame_step") + 1;
  c.set_dims(0, {c.dim(0, 0), frames, gives_half ? frame / 2 + 1 : frame, 2});
}

void stft_reference(ReferenceContext& c) {
  std::vector<double> y(c.output().size());
  if (y.empty()) return;
  const Shape in = c.shape(0), out = c.output_shape();
  const int64_t length = stft_length(c).number(), step = c.int_scalar(kStftStep), frames = out[1], bins = out[2];
  const std::vector<double> x = c.doubles(0);
  const std::vector<double> window = c.has_input(kStftWindow) ? c.doubles(kStftWindow) : std::vector<double>(length, 1);
  const FourierTransform transform(length);
  for (int64_t frame = 0; frame < out[0] * frames; ++frame) {
    Signal signal =
        read_signal(x, in.size() == 3 ? in[2] : 1, frame / frames * in[1] + frame % frames * step, 1, length);
    for (int64_t i = 0; i < length; ++i) signal[i] *= window[i];
    write_signal(transform.forward(std::move(signal)), y, 2, frame * bins, 1, bins);
  }
  c.store(0, y);
}

void stft_error(ErrorContext& c) { bound_fourier(c, 2, stft_length(c).number(), kStftWindow); }

void mel_shape(ShapeContext& c) {
  const DType dtype = c.dtype_attr("output_datatype", DType::f32);
  if (!kNumbers.contains(dtype)) c.fail("output_datatype is {}; expected {}", dtype, kNumbers);
  c.set_type(0, Type::tensor(dtype, unknown_dims(2)));
  for (int edge : {3, 4}) c.require_type(edge, kFloats);
  c.set_dims(0, {positive_scalar(c, 1, "dft_length") / 2 + 1, c.int_scalar(0)});
}

/// The bins at which the triangles start, peak and end, spaced as in the standard's own implementation.
std::vector<int64_t> mel_corners(const ShapeContext& c, int64_t count) {
  const auto rate = static_cast<double>(positive_scalar(c, 2, "sample_rate"));
  const double lower = c.scalar(3), upper = c.scalar(4);
  if (!(lower >= 0 && lower <= upper && upper <= rate)) {
    c.fail("the edges are {} Hz and {} Hz; expected them in order, from 0 to the sample rate", lower, upper);
  }
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double step = (mel(upper) - mel(lower)) / static_cast<double>(count);
  std::vector<int64_t> corners(count);
  for (int64_t i = 0; i < count; ++i) {
    const double hertz = 700 * (std::pow(10, (mel(lower) + static_cast<double>(i) * step) / 2595) - 1);
    corners[i] = static_cast<int64_t>((c.scalar(1) + 1) * hertz / rate);
  }
  return corners;
}

void mel_reference(ReferenceContext& c) {
  Tensor& y = c.output();
  const int64_t bins = y.shape()[0], bands = y.shape()[1];
  const std::vector<int64_t> corners = mel_corners(c, bands + 2);
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t start = corners[band], peak = corners[band + 1], end = corners[band + 2];
    for (int64_t bin = start; bin <= end && bin < bins; ++bin) {
      const int64_t foot = bin < peak ? start : end;
      set_double(y, bin * bands + band,
                 bin == peak ? 1 : std::abs(static_cast<double>(bin - foot) / static_cast<double>(peak - foot)));
    }
  }
}

}  // namespace

int dft_axis(const ShapeContext& c) {
  const int64_t given = c.has_input(2) ? c.int_scalar(2) : c.int_attr("axis", c.opset() < 20 ? 1 : -2);
  const int axis = c.axis(given, c.rank(0));
  if (axis == c.rank(0) - 1) c.fail("axis is {}, but the last axis holds the parts of complex numbers", given);
  return axis;
}

Dim dft_length(const ShapeContext& c, int axis) {
  if (c.has_input(1)) return positive_scalar(c, 1, "dft_length");
  const Dim length = gives_real_signal(c) ? (c.dim(0, axis) - 1) * 2 : c.dim(0, axis);
  if (length.is_number() && length.number() < 1)
    c.fail("axis {} of the shape {} is too short to transform", axis, c.dims(0));
  return length;
}

Dim stft_length(const ShapeContext& c) {
  if (c.has_input(kStftLength)) return positive_scalar(c, kStftLength, "frame_length");
  return c.has_input(kStftWindow) ? c.dim(kStftWindow, 0) : c.dim(0, 1);
}

void add_spectrum_ops(OpRegistry& ops) {
  OpDef dft{.name = "DFT",
            .since = 17,
            .inputs = {1, 2},
            .attributes = "axis inverse onesided",
            .types = kFloats,
            .shape = dft_shape,
            .reference = dft_reference,
            .error = dft_error};
  ops.add(dft);
  dft.since = 20;
  dft.inputs = {1, 3};
  dft.attributes = "inverse onesided";
  ops.add(dft);
  ops.add({.name = "STFT",
           .since = 17,
           .inputs = {2, 4},
           .attributes = "onesided",
           .types = kFloats,
           .shape = stft_shape,
           .reference = stft_reference,
           .error = stft_error});
  ops.add({.name = "MelWeightMatrix",
           .since = 17,
           .inputs = {5},
           .attributes = "output_datatype",
           .types = kIndices,
           .shape = mel_shape,
           .reference = mel_reference});
}

}  // namespace twinrun
