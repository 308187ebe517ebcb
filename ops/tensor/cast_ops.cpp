// Changes of element type.
#include <charconv>

#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "runtime/core/minifloat.h"

namespace twinrun {
namespace {

constexpr TypeSet kCastable = kNumbers | kBool | kString | kTinyFloats | kTinyIntegers;

/// Opset 1 named the type instead of numbering it.
DType target_of(const NodeView& c) {
  if (c.opset() >= 6) return c.dtype_attr("to");
  c.string_attr("to");
  return dtype_from_number(1 + c.choice_attr("to", {"FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64",
                                                    "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"}));
}

template <class T>
bool parse_whole(std::string_view text, T& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

Tensor parsed_strings(const ReferenceContext& c, DType dtype) {
  Tensor result(dtype, c.shape(0));
  for (int64_t i = 0; i < result.size(); ++i) {
    std::string_view text = c.input(0).values<std::string>()[i];
    if (text.starts_with('+')) text.remove_prefix(1);
    if (int64_t whole = 0; is_integer(result.dtype()) && parse_whole(text, whole)) {
      set_int(result, i, whole);
    } else if (uint64_t large = 0; is_integer(result.dtype()) && parse_whole(text, large)) {
      set_bits(result, i, large);
    } else if (double real = 0; parse_whole(text, real)) {
      set_double(result, i, real);
    } else {
      c.fail("the string '{}' is not a number", text);
    }
  }
  return result;
}

/// The shortest text that reads back as the same number.
std::string spelled(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::u64) return std::to_string(get_bits(tensor, i));
  if (!is_float(tensor.dtype())) return std::to_string(get_int(tensor, i));
  const double value = get_double(tensor, i);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-INF" : "INF";
  std::string text(32, '\0');
  char *begin = text.data(), *end = begin + text.size();
  const auto written = tensor.dtype() == DType::f64 ? std::to_chars(begin, end, value)
                                                    : std::to_chars(begin, end, static_cast<float>(value));
  text.resize(written.ptr - begin);
  return text;
}

/// The power of two that `round_mode` picks; the encoder's own rounding is "nearest".
double rounded_to_power(double value, int mode) {
  if (mode == 2 || value == 0 || !std::isfinite(value)) return value;
  const double below = std::ldexp(1.0, std::ilogb(value));
  return mode == 0 && below < std::abs(value) ? 2 * below : below;
}

void to_tiny_floats(ReferenceContext& c, const Tensor& x) {
  Tensor& result = c.output();
  const DType dtype = result.dtype();
  const bool saturate = c.flag_attr("saturate", true);
  const int round_mode = c.choice_attr("round_mode", {"up", "down", "nearest"});
  // Until opset 24, saturation did not reach infinity in the two types that have no negative zero.
  const bool infinity_is_nan = c.opset() < 24 && (dtype == DType::f8e4m3fnuz || dtype == DType::f8e5m2fnuz);
  for (int64_t i = 0; i < result.size(); ++i) {
    double value = get_double(x, i);
    if (dtype == DType::f8e8m0) value = rounded_to_power(value, round_mode);
    set_bits(result, i, encode_minifloat(dtype, value, saturate && !(infinity_is_nan && std::isinf(value))));
  }
}

void cast_reference(ReferenceContext& c) {
  const Tensor& x = c.input(0);
  const DType target = c.output_type(0).dtype;
  if (target == x.dtype()) return c.set_output(0, x);
  const bool is_text = x.dtype() == DType::string;
  if (kTinyFloats.contains(target)) return to_tiny_floats(c, is_text ? parsed_strings(c, DType::f64) : x);
  if (is_text) return c.set_output(0, parsed_strings(c, target));
  if (target != DType::string) return c.set_output(0, converted(x, target));
  for (int64_t i = 0; i < x.size(); ++i) c.output().values<std::string>()[i] = spelled(x, i);
}

/// A backend may keep a float wider than it is asked to, so what follows may see the number before its rounding.
void bound_rounding_to_floats(ErrorContext& c) {
  c.is_exact_from(0) ? c.run_reference() : is_stepwise(c);
  c.bound().tipping = Tipping::none;
  if (!c.bound().admits) c.bound().admits = [](const Tensor&, int64_t) { return false; };
  const Balls x(c.bounded(0)), y({c.output(), c.bound().radii});
  std::vector<double> radii(x.size());
  for (int64_t i = 0; i < x.size(); ++i)
    radii[i] = std::max(y.radius(i), float_distance(x.mid(i), y.mid(i)) + x[i].radius);
  c.bound().radii = tensor_from(radius_type(c.output().dtype()), c.shape(0), radii);
}

/// The standard leaves the result undefined for a float that the integer type cannot hold.
void bound_truncation(ErrorContext& c) {
  is_stepwise(c);
  const DType target = c.output().dtype();
  const double lowest = static_cast<double>(lowest_integer(target)) - 1;
  const double highest = target == DType::u64 ? 0x1p64 : static_cast<double>(highest_integer(target)) + 1;
  const Balls x(c.bounded(0));
  Bounded& y = c.bound();
  if (!y.radii.is_tensor()) y.radii = uniform_radii(c.output(), 0);
  for (int64_t i = 0; i < x.size(); ++i) {
    if (!(lowest < x[i].low() && x[i].high() < highest)) set_double(y.radii.tensor(), i, kOpen);
  }
}

void cast_error(ErrorContext& c) {
  const DType source = c.dtype(0), target = c.output_type(0).dtype;
  const bool is_exact = c.bounded(0).is_exact();
  if (source == target) return c.set(0, c.bounded(0));
  if (is_float(source) && is_integer(target)) return bound_truncation(c);
  if (source == DType::string || target == DType::string) return is_exact ? c.run_reference() : c.give_up();
  if (kFloats.contains(target) && (!is_exact || bit_width(target) <= bit_width(source)))
    return bound_rounding_to_floats(c);
  if (is_exact) return c.run_reference();
  if (target != DType::boolean) return is_stepwise(c);
  const Balls x(c.bounded(0));
  bound_each(c, [&](int64_t i) { return Ball{0, x[i].radius > 0 && x[i].may_be(0) ? 1.0 : 0}; });
  c.bound().tipping = Tipping::edge;
}

void describe_cast(ShapeContext& c, DType target) {
  c.set_dtype(0, target);
  if (kComplex.contains(target)) c.fail("cannot cast to {}", target);
  same_shape(c);
  // TensorFlow's exports hold shapes in int32, and so can have no axis that overflows it.
  const Node* maker = c.node().input(0)->producer;
  const bool keeps_sizes = target == DType::i64 || (target == DType::i32 && maker != nullptr && maker->is("Shape"));
  if (keeps_sizes && c.type(0).sizes) c.set_sizes(0, *c.type(0).sizes);
}

void bit_cast_shape(ShapeContext& c) {
  const DType target = c.dtype_attr("to");
  c.set_dtype(0, target);
  if (target == DType::string || bit_width(target) != bit_width(c.dtype(0))) {
    c.fail("{} and {} differ in width, so one cannot be read as the other", c.dtype(0), target);
  }
  same_shape(c);
}

void bit_cast_reference(ReferenceContext& c) {
  const DType target = c.output_type(0).dtype;
  // Only 0 and 1 are valid as a C++ bool.
  const Tensor bits =
      Tensor::borrow(target == DType::boolean ? DType::u8 : target, c.shape(0), c.input(0).data()).clone();
  c.set_output(0, converted(bits, target));
}

void cast_like_error(ErrorContext& c) {
  Attributes attributes = c.node().attributes;
  attributes.emplace_back("to", static_cast<int64_t>(c.dtype(1)));
  c.bound() = evaluate_bounded(*c.setting().ops, "Cast", {c.bounded(0)}, attributes);
  c.run_reference();
}

}  // namespace

void add_cast_ops(OpRegistry& ops) {
  ops.add({.name = "Cast",
           .attributes = "to saturate round_mode",
           .types = kCastable,
           .shape = [](ShapeContext& c) { describe_cast(c, target_of(c)); },
           .reference = cast_reference,
           .error = cast_error});
  ops.add({.name = "CastLike",
           .since = 15,
           .inputs = {2},
           .attributes = "saturate round_mode",
           .types = kCastable,
           .shape = [](ShapeContext& c) { describe_cast(c, c.type(1).dtype); },
           .reference = cast_reference,
           .error = cast_like_error});
  ops.add({.name = "BitCast",
           .since = 26,
           .attributes = "to",
           .types = kNumbers | kBool | kTinyFloats | kTinyIntegers | kComplex,
           .shape = bit_cast_shape,
           .reference = bit_cast_reference,
           .error = is_exact});
}

}  // namespace twinrun
