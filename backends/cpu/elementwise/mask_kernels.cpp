// What masks and indices are made with: comparisons, logic, Where, Cast, Range, and arithmetic in types other than
// float32. These are plain loops over runs, which the compiler vectorizes.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/kernel_table.h"

namespace twinrun::cpu {
namespace {

using Offsets = StridedLoop::Offsets;
/// Handles one run, given the output and the inputs at its start.
using RunFunction = void (*)(void* y, const void* const* x, const Offsets& steps, int64_t length);

template <class In, class Out, class Function>
void unary_run(void* y, const void* const* x, const Offsets& /*steps*/, int64_t length) {
  for (int64_t i = 0; i < length; ++i) static_cast<Out*>(y)[i] = Function()(static_cast<const In*>(x[0])[i]);
}

template <class In, class Out, class Function>
void binary_run(void* y, const void* const* x, const Offsets& steps, int64_t length) {
  const auto *a = static_cast<const In*>(x[0]), *b = static_cast<const In*>(x[1]);
  const int64_t a_step = steps[1], b_step = steps[2];
  for (int64_t i = 0; i < length; ++i) static_cast<Out*>(y)[i] = Function()(a[i * a_step], b[i * b_step]);
}

/// Both sides are read and then masked, since a branch on a mask is often mispredicted.
template <class Bits>
void where_run(void* y, const void* const* x, const Offsets& steps, int64_t length) {
  const auto* condition = static_cast<const uint8_t*>(x[0]);
  const auto *a = static_cast<const Bits*>(x[1]), *b = static_cast<const Bits*>(x[2]);
  auto* result = static_cast<Bits*>(y);
  const auto select = [&](auto condition_at, auto a_at, auto b_at) {
    for (int64_t i = 0; i < length; ++i) {
      const auto mask = static_cast<Bits>(condition_at(i) != 0 ? -1 : 0);
      result[i] = (a_at(i) & mask) | (b_at(i) & static_cast<Bits>(~mask));
    }
  };
  const auto with = [](const auto* operand, int64_t step, const auto& next) {
    if (step == 0) return next([value = *operand](int64_t) { return value; });
    next([operand](int64_t i) { return operand[i]; });
  };
  if (steps[1] == 0)
    return with(*condition != 0 ? a : b, steps[*condition != 0 ? 2 : 3], [&](auto at) {
      for (int64_t i = 0; i < length; ++i) result[i] = at(i);
    });
  with(a, steps[2], [&](auto a_at) {
    with(b, steps[3], [&](auto b_at) { select([=](int64_t i) { return condition[i]; }, a_at, b_at); });
  });
}

/// As the interpreter does it: NaN becomes 0, and anything else goes by way of the nearest int64.
template <class Out>
struct Convert {
  template <class In>
  Out operator()(In x) const {
    if constexpr (std::is_floating_point_v<In> && std::is_integral_v<Out> && !std::is_same_v<Out, bool>) {
      if (std::abs(x) < 0x1p63) return static_cast<Out>(static_cast<int64_t>(x));
      return static_cast<Out>(x > 0   ? std::numeric_limits<int64_t>::max()
                              : x < 0 ? std::numeric_limits<int64_t>::min()
                                      : 0);
    } else {
      return static_cast<Out>(x);  // NOLINT(bugprone-signed-char-misuse)
    }
  }
};

struct IsNaN {
  bool operator()(float x) const { return std::isnan(x); }
};

template <class... Types, class Pick>
RunFunction for_type(DType dtype, const Pick& pick) {
  RunFunction chosen = nullptr;
  ((chosen = dtype == dtype_of<Types> ? pick(Types{}) : chosen), ...);
  return chosen;
}

template <class Pick>
RunFunction for_cast_type(DType dtype, const Pick& pick) {
  return for_type<float, double, int64_t, int32_t, int8_t, uint8_t, bool>(dtype, pick);
}

RunFunction cast(DType from, DType to) {
  return for_cast_type(from, [&]<class In>(In) {
    return for_cast_type(to, []<class Out>(Out) -> RunFunction { return unary_run<In, Out, Convert<Out>>; });
  });
}

template <class Function>
RunFunction comparison(DType operands, DType /*result*/) {
  return for_type<float, int64_t, int32_t>(operands,
                                           []<class T>(T) -> RunFunction { return binary_run<T, bool, Function>; });
}

/// Integers are taken as unsigned, so that they wrap.
template <class Function>
RunFunction arithmetic(DType operands, DType /*result*/) {
  if (operands == DType::f64) return binary_run<double, double, Function>;
  return operands == DType::i64 ? binary_run<uint64_t, uint64_t, Function> : binary_run<uint32_t, uint32_t, Function>;
}

template <bool IsMax>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    return IsMax ? std::max(a, b) : std::min(a, b);
  }
};

template <bool IsMax>
RunFunction extreme(DType operands, DType /*result*/) {
  return for_type<int64_t, int32_t>(operands,
                                    []<class T>(T) -> RunFunction { return binary_run<T, T, Extreme<IsMax>>; });
}

template <class Function>
RunFunction logic(DType /*operands*/, DType /*result*/) {
  return binary_run<uint8_t, uint8_t, Function>;
}

RunFunction where(DType /*condition*/, DType result) {
  switch (byte_width(result)) {
    case 1: return where_run<uint8_t>;
    case 2: return where_run<uint16_t>;
    case 4: return where_run<uint32_t>;
    case 8: return where_run<uint64_t>;
    default: return nullptr;
  }
}

Prepared prepare_runs(const PrepareContext& c, const Kernel& layouts, RunFunction function) {
  const int count = c.input_count();
  const StridedLoop loop = count == 1   ? elementwise_loop(c, layouts, {0})
                           : count == 2 ? elementwise_loop(c, layouts, {0, 1})
                                        : elementwise_loop(c, layouts, {0, 1, 2});
  Offsets widths{static_cast<int64_t>(byte_width(c.output_type(0).dtype))};
  for (int i = 0; i < count; ++i) widths[i + 1] = static_cast<int64_t>(byte_width(c.dtype(i)));
  const auto run = [=](const RunContext& r) {
    loop.for_each_run(2, [&](const Offsets& at, int64_t length) {
      std::array<const void*, 3> inputs{};
      for (int i = 0; i < count; ++i) inputs[i] = r.in<std::byte>(i) + at[i + 1] * widths[i + 1];
      function(r.out<std::byte>() + at[0] * widths[0], inputs.data(), loop.steps(), length);
    });
  };
  return {.run = run};
}

void add_loop(KernelTable& table, std::string_view op, TypeSet types,
              RunFunction (*pick)(DType first_input, DType result)) {
  const auto make = [pick](const KernelRequest& request) -> Offer {
    if (request.input_count() != 2 && (request.node().is("Max") || request.node().is("Min")))
      return refuse("takes two operands");
    const RunFunction function = pick(request.type(0).dtype, request.output_type().dtype);
    if (function == nullptr) return refuse("takes no {} to {}", request.type(0).dtype, request.output_type().dtype);
    Kernel kernel = elementwise_layouts(request);
    kernel.prepare = [function, layouts = kernel](const PrepareContext& c) {
      return prepare_runs(c, layouts, function);
    };
    return kernel;
  };
  table.add({op}, {"elementwise.loop", types, make});
}

/// Integers are taken as unsigned, so that they wrap.
template <class T, class Wide>
void count_up(const RunContext& r) {
  const Wide start = *r.in<T>(0), step = *r.in<T>(2);
  T* y = r.out<T>();
  for (int64_t i = 0, count = r.output().size(); i < count; ++i)
    y[i] = static_cast<T>(start + static_cast<Wide>(i) * step);
}

Prepared prepare_range(const PrepareContext& c) {
  return {.run = c.dtype(0) == DType::f32   ? count_up<float, double>
                 : c.dtype(0) == DType::i32 ? count_up<uint32_t, uint32_t>
                                            : count_up<uint64_t, uint64_t>};
}

template <class T>
void clip_indices(const RunContext& r, bool has_low, bool has_high) {
  const T low = has_low ? *r.in<T>(1) : std::numeric_limits<T>::min(),
          high = has_high ? *r.in<T>(2) : std::numeric_limits<T>::max();
  std::ranges::transform(r.input(0).values<T>(), r.out<T>(), [=](T x) { return std::min(std::max(x, low), high); });
}

Prepared prepare_index_clip(const PrepareContext& c) {
  return {.run = [clip = c.dtype(0) == DType::i32 ? clip_indices<int32_t> : clip_indices<int64_t>,
                  has_low = c.has_input(1),
                  has_high = c.has_input(2)](const RunContext& r) { clip(r, has_low, has_high); }};
}

}  // namespace

void add_mask_kernels(KernelTable& table) {
  const TypeSet wide = kIndices | TypeSet{DType::f64};
  add_loop(table, "Add", wide, arithmetic<std::plus<>>);
  add_loop(table, "Sub", wide, arithmetic<std::minus<>>);
  add_loop(table, "Mul", wide, arithmetic<std::multiplies<>>);
  add_loop(table, "Max", kIndices, extreme<true>);
  add_loop(table, "Min", kIndices, extreme<false>);
  table.add({"Clip"}, "elementwise.loop", kIndices, prepare_index_clip);
  add_loop(table, "Equal", kBool, comparison<std::equal_to<>>);
  add_loop(table, "Less", kBool, comparison<std::less<>>);
  add_loop(table, "LessOrEqual", kBool, comparison<std::less_equal<>>);
  add_loop(table, "Greater", kBool, comparison<std::greater<>>);
  add_loop(table, "GreaterOrEqual", kBool, comparison<std::greater_equal<>>);
  add_loop(table, "And", kBool, logic<std::bit_and<>>);
  add_loop(table, "Or", kBool, logic<std::bit_or<>>);
  add_loop(table, "Xor", kBool, logic<std::bit_xor<>>);
  add_loop(table, "Not", kBool,
           [](DType, DType) -> RunFunction { return unary_run<uint8_t, bool, std::logical_not<>>; });
  add_loop(table, "IsNaN", kBool,
           [](DType x, DType) -> RunFunction { return x == DType::f32 ? unary_run<float, bool, IsNaN> : nullptr; });
  table.add({"Range"}, "range.loop", kIndices | kFloat32, prepare_range);
  add_loop(table, "Where", kWholeBytes, where);
  add_loop(table, "Cast", kNumbers | kBool, cast);
}

}  // namespace twinrun::cpu
