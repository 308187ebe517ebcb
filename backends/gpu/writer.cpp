#include <bit>
#include <cstring>
#include <utility>

#include "operators.h"

namespace twinrun::gpu {
namespace {

/// With the buffers, these stay within the 1,024 bytes of arguments that every device takes. More become literals.
constexpr size_t kMostNumbers = 128;
constexpr int64_t kItemsPerGroup = 256;

int32_t narrow(int64_t number) {
  require(std::abs(number) < int64_t{1} << 30, "a tensor has 2^30 elements or more");
  return static_cast<int32_t>(number);
}

}  // namespace

Writer::Writer(const plugin::Call& call, const Hardware& hardware) : call_(call), hardware_(hardware) {
  for (size_t i = 0; i < call.node_count(); ++i) {
    const int32_t result = call.node(i).raw().outputs[0];
    producers_.emplace(result, call.node(i));
    roles_[result] = offer_of(plugin::GraphView(call.raw()).node(i)).grouping;
  }
  for (int32_t value = 0; std::cmp_less(value, call.raw().value_count); ++value) narrow(call.value(value).size());
}

Code Writer::argument(int32_t bits) {
  if (launch_.numbers.size() == kMostNumbers) return code("((int)$u)", static_cast<uint32_t>(bits));
  launch_.numbers.push_back(bits);
  return code("n.at[$]", launch_.numbers.size() - 1);
}

Code Writer::number(int64_t value) { return argument(narrow(value)); }

Code Writer::real(double value) {
  return code("as_float($)", argument(std::bit_cast<int32_t>(static_cast<float>(value))));
}

Code Writer::constant(int32_t dtype, const void* element) {
  std::array<int32_t, 2> words{};
  if (element != nullptr) std::memcpy(words.data(), element, plugin::bit_width(dtype) / 8);
  const Code low = argument(words[0]);
  if (dtype == TWINRUN_FLOAT32) return code("as_float($)", low);
  if (is_real(dtype)) return code("from_$($)", dtype == TWINRUN_FLOAT16 ? "f16" : "bf16", low);
  return code("($)((ulong)$ << 32 | (uint)$)", type_name(dtype), argument(words[1]), low);
}

Code Writer::let(const Code& type, const Code& expression) {
  const Code name = code("v$", variables_++);
  line("$ $ = $;", type, name, expression);
  return name;
}

void Writer::block(const Code& head, const Statements& statements) {
  Known outside = known_;
  line("$ {", head);
  statements();
  line("}");
  known_ = std::move(outside);
}

void Writer::loop(const Code& first, const Code& end, const Code& step,
                  const std::function<void(const Code&)>& statements) {
  const Code i = code("v$", variables_++);
  block(code("for (int $ = $; $ < $; $ += $)", i, first, i, end, i, step), [&] { statements(i); });
}

void Writer::fail(Fault fault) {
  launch_.may_fault = true;
  line("*fault = $;", static_cast<int>(fault));
}

Code Writer::place(const Code& index, const Strides& strides) {
  const Strides runs = strides.joined();
  if (runs.offset == 0 && (runs.rank() == 0 || runs.steps == Sizes{1})) return index;
  if (const auto found = known_.places.find({index, runs}); found != known_.places.end()) return found->second;
  std::vector<Code>& names = arguments_[runs];
  if (names.empty()) {
    names.push_back(runs.offset != 0 ? number(runs.offset) : "0");
    for (size_t axis = 0; axis < runs.rank(); ++axis) {
      const int64_t step = runs.steps[axis];
      names.push_back(axis > 0 ? number(std::max<int64_t>(runs.sizes[axis], 1)) : "");
      names.push_back(step == 0 || step == 1 ? std::to_string(step) : number(step));
    }
  }
  Code sum = names[0], rest = index;
  for (size_t axis = runs.rank(); axis-- > 0;) {
    const Code &size = names[1 + 2 * axis], &step = names[2 + 2 * axis];
    sum += axis > 0 ? code(" + (int)((uint)$ % $) * $", rest, size, step) : code(" + $ * $", rest, step);
    if (axis > 0) rest = let_int(code("(uint)$ / $", rest, size));
  }
  return known_.places[{index, runs}] = let_int(sum);
}

std::vector<Code> Writer::coordinates(const Code& index, const Sizes& sizes) {
  std::vector<Code> at(sizes.size(), index);
  for (size_t axis = sizes.size(); axis-- > 1;) {
    const Code size = number(std::max<int64_t>(sizes[axis], 1));
    at[axis - 1] = let_int(code("(uint)$ / $", at[axis], size));
    at[axis] = let_int(code("$ - $ * $", at[axis], at[axis - 1], size));
  }
  return at;
}

View Writer::view_of(int32_t value) const {
  const auto producer = producers_.find(value);
  if (producer != producers_.end() && role_of(producer->second) == TWINRUN_AS_VIEW) {
    const NodeView& node = producer->second;
    const View inner = view_of(node, 0);
    if (const std::optional<Strides> strides = operator_of(node).view(node, inner.strides))
      return {inner.source, *strides};
  }
  return {value, Strides::dense(call_.value(value).sizes())};
}

Code Writer::element(int32_t value, const Code& index) {
  if (const auto found = known_.elements.find({value, index}); found != known_.elements.end()) return found->second;
  const int32_t dtype = call_.value(value).dtype;
  const auto producer = producers_.find(value);
  Code result;
  if (producer == producers_.end()) {
    result = let(type_name(dtype), load(dtype, buffer(value), index));
  } else if (const NodeView& node = producer->second; role_of(node) == TWINRUN_AS_VIEW) {
    // A Reshape that strides cannot express still keeps the order of the elements.
    const View view = view_of(value);
    result = element(view.source != value ? view : view_of(node, 0), index);
  } else {
    require(operator_of(node).element != nullptr, "a core's result is wanted at another place");
    result = let(type_name(dtype), operator_of(node).element(*this, node, index));
  }
  return known_.elements[{value, index}] = result;
}

Code Writer::operand(const NodeView& node, size_t input, const Code& index) {
  const View view = view_of(node, input);
  return element({view.source, view.strides.broadcast_to(node.output().sizes())}, index);
}

Code Writer::buffer(int32_t value) {
  const size_t position = std::ranges::find(launch_.values, value) - launch_.values.begin();
  if (position == launch_.values.size()) launch_.values.push_back(value);
  return code("x$", position);
}

void Writer::store(int32_t output, const Code& index, const Code& element) {
  line(gpu::store(call_.value(output).dtype, buffer(output), index, element));
}

int32_t Writer::output_of(int32_t value) const {
  for (size_t i = 0; i < call_.node_count() && std::ranges::count(call_.outputs(), value) == 0; ++i) {
    const TwinrunNode& node = call_.node(i).raw();
    if (std::count(node.inputs, node.inputs + node.input_count, value) > 0) value = node.outputs[0];
  }
  return value;
}

void Writer::finish(const NodeView& core, const Code& index, const Code& result) {
  const int32_t value = core.raw().outputs[0], output = output_of(value), dtype = core.output().dtype;
  known_.elements[{value, index}] = let(type_name(dtype), rounded(dtype, result));
  store(output, index, element(output, index));
}

/// For each value. A node that only picks elements reads no more than it gives.
Sizes Writer::elements_touched() const {
  Sizes counts(call_.raw().value_count);
  for (const int32_t output : call_.outputs()) counts[output] = call_.value(output).size();
  for (size_t i = call_.node_count(); i-- > 0;) {
    const NodeView node = call_.node(i);
    for (const int32_t input : std::span(node.raw().inputs, node.input_count())) {
      if (input < 0) continue;
      const int64_t all = call_.value(input).size();
      counts[input] =
          role_of(node) >= TWINRUN_AS_FOLD ? all : std::min(all, counts[input] + counts[node.raw().outputs[0]]);
    }
  }
  return counts;
}

Launch Writer::launch(int64_t groups, int64_t group_size) const {
  Launch made = launch_;
  made.groups = narrow(groups);
  made.group_size = group_size;
  if (made.numbers.empty()) made.numbers.push_back(0);
  const Sizes touched = elements_touched();
  Code parameters, pointers;
  for (size_t i = 0; i < made.values.size(); ++i) {
    const TensorView value = call_.value(made.values[i]);
    const bool is_written = std::ranges::count(call_.outputs(), made.values[i]) > 0;
    const Code type = code("global $$*", is_written ? "" : "const ", stored_type_name(value.dtype));
    parameters += code(", BUFFER(b$)", i);
    pointers += code("$ restrict x$ = ($)ADDRESS(b$);\n", type, i, type, i);
    made.bytes += touched[made.values[i]] * plugin::bit_width(value.dtype) / 8;
  }
  made.source = code(R"($typedef struct { int at[$]; } Numbers;
kernel __attribute__((reqd_work_group_size($, 1, 1))) void run(global int* fault, const Numbers n$) {
$$}
)",
                     kLibrary, made.numbers.size(), group_size, parameters, pointers, body_);
  return made;
}

Launch Writer::for_each(int64_t count, const std::function<void(const Code&)>& statements) {
  const Code i = let_int("get_global_id(0)");
  block(code("if ($ < $)", i, number(count)), [&] { statements(i); });
  return launch(tiles_of(count, kItemsPerGroup), kItemsPerGroup);
}

}  // namespace twinrun::gpu
