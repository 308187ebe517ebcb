#include <unistd.h>

#include <nlohmann/json.hpp>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/given.h"
#include "tools/cli/option_values.h"
#include "tools/cli/output.h"
#include "twinrun/op_benchmark.h"

namespace twinrun::cli {
namespace {

/// As they were typed.
struct OpArguments {
  std::string name, shapes, algorithm;
  std::vector<std::string> attributes, dtypes, layouts, constants, values, ranges, normals;
  size_t outputs = 0;
  bool cold = false;
};

struct BenchOpOptions : Options {
  OpArguments op;
  int runs = 0;
  ToleranceOverride tolerance;
};

/// By NumPy's name, or a short one such as f32, bf16, i64 or u8.
std::optional<DType> dtype_named(const std::string& text) {
  for (int number = 1; number < kDTypeCount; ++number) {
    const std::string name(name_of(static_cast<DType>(number)));
    const size_t digits = std::min(name.find_first_of("123468"), name.size());
    const std::string abbreviation = name.substr(0, name.starts_with("bf") ? 2 : 1) + name.substr(digits);
    if (text == name || (digits < name.size() && text == abbreviation)) return static_cast<DType>(number);
  }
  return std::nullopt;
}

template <class T>
std::optional<std::vector<T>> numbers_in(const std::vector<std::string>& items) {
  std::vector<T> numbers;
  for (const std::string& item : items) {
    const auto [end, error] = std::from_chars(item.data(), item.data() + item.size(), numbers.emplace_back());
    if (error != std::errc() || end != item.data() + item.size()) return std::nullopt;
  }
  return numbers;
}

/// A comma or brackets make a list.
AttributeValue attribute_value(std::string text) {
  if (const std::optional<DType> dtype = dtype_named(text)) return *dtype;
  const bool has_brackets = text.starts_with('[') && text.ends_with(']');
  if (has_brackets) text = text.substr(1, text.size() - 2);
  const bool is_list = has_brackets || text.find(',') != std::string::npos;
  const std::vector<std::string> items = split(text, ',');
  if (const auto ints = numbers_in<int64_t>(items)) return is_list ? AttributeValue(*ints) : ints->front();
  if (const auto floats = numbers_in<double>(items)) return is_list ? AttributeValue(*floats) : floats->front();
  // An equation of Einsum has commas of its own.
  return has_brackets ? AttributeValue(items) : text;
}

std::vector<Shape> read_shapes(const std::string& text, OpBenchmark& benchmark) {
  const Given given{"--shapes", text, "64x32,32x16, where a shape may be scalar or none"};
  std::vector<Shape> shapes;
  for (const std::string& item : split(lowercase(text), ',')) {
    if (item == "none") benchmark.omit(shapes.size());
    Shape& shape = shapes.emplace_back();
    if (item == "none" || item == "scalar") continue;
    for (const std::string& size : split(item, 'x')) shape.push_back(given.number<int64_t>(size, 0));
    if (std::ssize(shape) != std::ranges::count(item, 'x') + 1) given.refuse();
  }
  return shapes;
}

/// The number of the input before the '=', if there is one, and the rest.
std::pair<std::optional<size_t>, std::string> per_input(const Given& given) {
  if (given.text.find('=') == std::string_view::npos) return {std::nullopt, lowercase(given.text)};
  const auto [input, value] = given.split_at('=', given.text);
  return {given.number<size_t>(input, 0), lowercase(value)};
}

void set_dtype(const std::string& text, OpBenchmark& benchmark) {
  const Given given{"--dtype", text, "[INPUT=]TYPE, with a type such as float32, f16 or int64"};
  const auto [input, name] = per_input(given);
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) given.refuse();
  input ? benchmark.dtype(*input, *dtype) : benchmark.dtype(*dtype);
}

void set_layout(const std::string& text, OpBenchmark& benchmark) {
  const Given given{"--layout", text, "[INPUT=]plain or [INPUT=]channels-last"};
  const auto [input, name] = per_input(given);
  if (name != "plain" && name != "channels-last") given.refuse();
  benchmark.layout(input.value_or(0),
                   name == "plain" ? OpBenchmark::Layout::plain : OpBenchmark::Layout::channels_last);
}

void set_range(const std::string& text, OpBenchmark& benchmark) {
  const auto [input, range] = parse_range(text);
  benchmark.range(Given{"--range", text, "INPUT=LO:HI"}.number<size_t>(input, 0), range.low, range.high);
}

void set_normal(const std::string& text, OpBenchmark& benchmark) {
  const Given given{"--normal", text, "INPUT=MEAN:DEVIATION, with a deviation above 0"};
  const auto [input, parameters] = given.split_at('=', text);
  const auto [mean, deviation] = given.split_at(':', parameters);
  benchmark.generator(given.number<size_t>(input, 0),
                      std::normal_distribution(given.number<double>(mean, -HUGE_VAL),
                                               given.number<double>(deviation, std::numeric_limits<double>::min())));
}

void set_values(const std::vector<std::string>& texts, OpBenchmark& benchmark) {
  std::map<size_t, std::vector<double>> fixed;
  for (const std::string& text : texts) {
    const Given given{"--values", text, "INPUT=1,2,3"};
    const auto [input, list] = per_input(given);
    const auto numbers = numbers_in<double>(split(list, ','));
    if (!input || !numbers) given.refuse();
    fixed[*input] = *numbers;
    benchmark.constant(*input);
  }
  benchmark.constraint([fixed](std::span<Tensor> inputs) {
    for (const auto& [input, numbers] : fixed) {
      if (inputs[input].size() != std::ssize(numbers)) {
        throw UsageError(message("--values gives input {} {} elements, but its shape has room for {}", input,
                                 numbers.size(), inputs[input].size()));
      }
      store(inputs[input], numbers);
    }
  });
}

/// Writes to every cache line of a buffer twice the size of the last-level cache.
void flush_caches(std::string_view /*algorithm*/) {
  constexpr size_t kLine = 64;
  static std::vector<uint8_t> buffer(2 * std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), 16L << 20));
  for (size_t i = 0; i < buffer.size(); i += kLine) ++buffer[i];
}

std::vector<OpResult> run_benchmark(const BenchOpOptions& options) {
  const OpArguments& op = options.op;
  OpBenchmark benchmark(op.name);
  benchmark.outputs(op.outputs).runs(options.runs).algorithm(op.algorithm).options(options.session);
  benchmark.tolerance(options.tolerance.rtol, options.tolerance.atol);
  for (const std::string& text : op.attributes) {
    const auto [name, value] = parse_assignment("--attr", text);
    benchmark.attribute(name, attribute_value(value));
  }
  for (const std::string& text : op.dtypes) set_dtype(text, benchmark);
  for (const std::string& text : op.layouts) set_layout(text, benchmark);
  for (const std::string& text : op.ranges) set_range(text, benchmark);
  for (const std::string& text : op.normals) set_normal(text, benchmark);
  for (const std::string& text : op.constants)
    benchmark.constant(Given{"--constant", text, "INPUT, counted from 0"}.number<size_t>(text, 0));
  set_values(op.values, benchmark);
  if (op.cold) benchmark.before_run(flush_caches);
  return benchmark.run(read_shapes(op.shapes, benchmark));
}

Json result_json(const OpResult& r) {
  const auto& ms = r.latency_ms;
  return {{"algorithm", r.algorithm},
          {"default", r.is_default},
          {"runs", r.runs},
          {"latency_ms", {{"min", ms.min}, {"median", ms.median}, {"p90", ms.p90}, {"p99", ms.p99}}},
          {"conversion_ms", r.conversion_ms},
          {"gflops", r.gflops},
          {"ok", r.ok},
          {"max_abs_error", json_number(r.max_abs_error)},
          {"relative_rms_error", json_number(r.relative_rms_error)},
          {"message", r.mismatch}};
}

void print_results(const std::vector<OpResult>& results) {
  Table table{"algorithm",    ">min",     ">median", ">p90",           ">p99",
              ">conversions", ">GFLOP/s", "result",  ">largest error", ">relative RMS error"};
  for (const OpResult& r : results) {
    const auto& ms = r.latency_ms;
    table.add({r.algorithm + (r.is_default ? " (default)" : ""), rounded(ms.min), rounded(ms.median), rounded(ms.p90),
               rounded(ms.p99), rounded(r.conversion_ms), r.gflops > 0 ? rounded(r.gflops) : "", r.ok ? "ok" : "WRONG",
               scientific(r.max_abs_error), scientific(r.relative_rms_error)});
  }
  print(table);
  for (const OpResult& r : results) {
    if (!r.ok) print_line(message("{}: {}", r.algorithm, r.mismatch));
  }
  print_line("Times are in milliseconds. Errors are against the interpreter.");
}

ExitStatus bench_op_command(BenchOpOptions& options) {
  complete(options);
  const std::vector<OpResult> results = run_benchmark(options);
  if (options.json) {
    Json list = Json::array();
    for (const OpResult& result : results) list.push_back(result_json(result));
    print_json({{"op", options.op.name}, {"backend", options.session.backend}, {"results", list}});
  } else {
    print_results(results);
  }
  return std::ranges::all_of(results, &OpResult::ok) ? kFine : kDiffers;
}

}  // namespace

void add_bench_op_command(Commands& commands) {
  const auto [app, o] = commands.add(
      {"bench-op", "Time and check each algorithm of one operator", "MatMul --shapes 64x32,32x16 --constant 1"},
      bench_op_command);
  const auto add_list = [&](const char* name, const char* form, std::vector<std::string>& list, const char* help) {
    add_repeated(app, name, form, help, [&list](const std::string& text) { list.push_back(text); });
  };
  app.add_option("OP", o.op.name, "An ONNX operator, or domain::Name")->required()->type_name("");
  app.add_option("--shapes", o.op.shapes, "One for each input; one may be scalar, or none")->type_name("64x32,32x16");
  add_list("--attr", "K=V", o.op.attributes, "A number, a list of numbers, a type or a string");
  app.add_option("--outputs", o.op.outputs, "How many")->check(between(1, 1'000'000));
  app.add_option("--algorithm", o.op.algorithm, "Time this one alone")->type_name("NAME");
  app.add_option("--runs", o.runs, "Default: as many as fit in 0.2 s")->check(between(1, 1'000'000'000));
  app.add_flag("--cold", o.op.cold, "Flush the caches before each run");
  app.option_defaults()->group("Inputs (N counts them from 0)");
  add_list("--dtype", "[N=]T", o.op.dtypes, "Default: float32, for every input that may have it");
  add_list("--layout", "[N=]LAYOUT", o.op.layouts, "plain or channels-last; N defaults to 0");
  add_list("--constant", "N", o.op.constants, "Store the input in the model, as weights are");
  add_list("--values", "N=1,2,3", o.op.values, "A constant with these elements");
  add_list("--range", "N=LO:HI", o.op.ranges, "Draw uniform values");
  add_list("--normal", "N=MEAN:SD", o.op.normals, "Draw normal values");
  add_tolerance_options(app, o.tolerance);
  add_plan_options(app, o);
}

}  // namespace twinrun::cli
