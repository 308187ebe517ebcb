// Arrays in and out. What DLPack cannot describe goes through twinrun._values.
#include <algorithm>
#include <array>

#include "binding.h"

namespace twinrun::python {
namespace {

using Code = nb::dlpack::dtype_code;
using DenseArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

struct Element {
  DType dtype;
  Code code;
  uint8_t bits;

  nb::dlpack::dtype described() const { return {static_cast<uint8_t>(code), bits, 1}; }
};

constexpr std::array<Element, 15> kElements{{{DType::f32, Code::Float, 32},
                                             {DType::i64, Code::Int, 64},
                                             {DType::i32, Code::Int, 32},
                                             {DType::i16, Code::Int, 16},
                                             {DType::i8, Code::Int, 8},
                                             {DType::u64, Code::UInt, 64},
                                             {DType::u32, Code::UInt, 32},
                                             {DType::u16, Code::UInt, 16},
                                             {DType::u8, Code::UInt, 8},
                                             {DType::f64, Code::Float, 64},
                                             {DType::f16, Code::Float, 16},
                                             {DType::bf16, Code::Bfloat, 16},
                                             {DType::boolean, Code::Bool, 8},
                                             {DType::c64, Code::Complex, 64},
                                             {DType::c128, Code::Complex, 128}}};

nb::object helper(const char* name) {
  // Not a guarded static, since an import lets other threads run.
  static nb::handle module;
  if (!module) module = nb::module_::import_("twinrun._values").release();
  return module.attr(name);
}

/// Bytes that are not UTF-8 survive the way there and back.
constexpr const char* kBadText = "surrogateescape";

nb::object checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

nb::object decoded(const std::string& text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), kBadText));
}

/// As in ONNX Runtime, any other object counts as its text, such as the None or NaN of a column with gaps.
std::string encoded(nb::handle item) {
  const nb::object bytes = nb::isinstance<nb::bytes>(item)
                               ? nb::borrow(item)
                               : checked(PyUnicode_AsEncodedString(nb::str(item).ptr(), "utf-8", kBadText));
  return {PyBytes_AsString(bytes.ptr()), static_cast<size_t>(PyBytes_Size(bytes.ptr()))};
}

Tensor borrowed(DType dtype, Shape shape, const DenseArray& array) {
  return Tensor::borrow(dtype, std::move(shape), array.data(), std::make_shared<DenseArray>(array));
}

std::optional<Tensor> as_tensor(nb::handle object) {
  DenseArray array;
  if (!nb::try_cast(object, array, /*convert=*/false)) return std::nullopt;
  const auto* element = std::ranges::find(kElements, array.dtype(), &Element::described);
  if (element == kElements.end()) return std::nullopt;
  Tensor tensor = borrowed(element->dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()), array);
  return reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() == 0 ? tensor : tensor.clone();
}

nb::object as_array(const Tensor& tensor, const Shape& shape, nb::dlpack::dtype dtype) {
  static_assert(sizeof(size_t) == sizeof(int64_t));
  // An empty tensor may have no address, which NumPy would not take.
  Tensor* const kept = tensor.size() > 0 ? new Tensor(tensor) : new Tensor(tensor.dtype(), {1});
  const nb::capsule owner(kept, [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  const auto* sizes = reinterpret_cast<const size_t*>(shape.data());
  return nb::ndarray<nb::numpy>(kept->data(), shape.size(), sizes, owner, nullptr, dtype).cast();
}

nb::list to_list(const Tensor& tensor);

nb::object tensor_to_python(const Tensor& tensor) {
  if (const auto dtype = numpy_dtype(tensor.dtype())) return as_array(tensor, tensor.shape(), *dtype);
  if (tensor.dtype() == DType::string) return helper("from_strings")(tensor.shape(), to_list(tensor));
  const nb::object bytes = as_array(tensor, {static_cast<int64_t>(tensor.byte_size())}, nb::dtype<uint8_t>());
  return helper("from_bytes")(static_cast<int>(tensor.dtype()), tensor.shape(), bytes);
}

Value from_bytes(int dtype, Shape shape, const DenseArray& bytes) {
  Tensor tensor = borrowed(static_cast<DType>(dtype), std::move(shape), bytes);
  if (tensor.byte_size() != bytes.nbytes()) throw UsageError("the bytes do not fit the shape");
  return tensor;
}

Value from_strings(Shape shape, const nb::list& items) {
  std::vector<std::string> strings;
  strings.reserve(items.size());
  for (const nb::handle item : items) strings.push_back(encoded(item));
  return Tensor::of(std::move(shape), strings);
}

nb::list to_list(const Tensor& tensor) {
  nb::list items;
  if (tensor.dtype() == DType::string) {
    for (const std::string& text : tensor.values<std::string>()) items.append(decoded(text));
  } else if (tensor.dtype() == DType::i64) {
    for (const int64_t number : tensor.values<int64_t>()) items.append(number);
  } else {
    items.extend(tensor_to_python(tensor).attr("tolist")());
  }
  return items;
}

/// A classifier gives a map for each row, all with the same keys, which then become Python objects only once.
class MapWriter {
 public:
  nb::dict operator()(const Value& map) {
    if (map.map_keys().data() != keys_.data() || map.map_keys().size() != keys_.size()) {
      keys_ = map.map_keys();
      key_objects_ = to_list(keys_);
    }
    const Tensor& values = map.map_values();
    const bool has_floats = values.dtype() == DType::f32;
    const nb::object objects = has_floats ? nb::object() : to_list(values);
    nb::dict result;
    for (size_t i = 0; const nb::handle key : key_objects_) {
      result[key] = has_floats ? nb::float_(values.values<float>()[i]) : nb::object(objects[i]);
      ++i;
    }
    return result;
  }

 private:
  Tensor keys_;
  nb::list key_objects_;
};

const char* kind_name(const Port& port) {
  constexpr std::array kNames{"none", "tensor", "sequence", "map"};
  return kNames.at(static_cast<size_t>(port.kind));
}

nb::object shape_of(const Port& port) {
  if (!port.shape) return nb::none();
  nb::list sizes;
  for (const auto& [size, symbol] : *port.shape)
    sizes.append(size >= 0 ? nb::cast(size) : symbol.empty() ? nb::none() : nb::cast(symbol));
  return sizes;
}

}  // namespace

Value to_value(nb::handle object, const Port& port) {
  if (object.is_none()) return {};
  // For an array of strings, that attempt would fail slowly.
  if (std::optional<Tensor> tensor = port.dtype != DType::string ? as_tensor(object) : std::nullopt)
    return std::move(*tensor);
  return nb::cast<Value>(helper("to_value")(object, port.name, kind_name(port), static_cast<int>(port.dtype)));
}

nb::object to_python(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::none: break;
    case Value::Kind::tensor: return tensor_to_python(value.tensor());
    case Value::Kind::map: return MapWriter()(value);
    case Value::Kind::sequence: {
      nb::list items;
      MapWriter write_map;
      for (const Value& item : value.items())
        items.append(item.kind() == Value::Kind::map ? write_map(item) : to_python(item));
      return items;
    }
  }
  return nb::none();
}

std::optional<nb::dlpack::dtype> numpy_dtype(DType dtype) {
  const auto* element = std::ranges::find(kElements, dtype, &Element::dtype);
  return element != kElements.end() && dtype != DType::bf16 ? std::optional(element->described()) : std::nullopt;
}

Inputs to_inputs(nb::handle feed, const std::vector<Port>& ports, Inputs inputs) {
  for (const auto [key, object] :
       nb::isinstance<nb::dict>(feed) ? nb::borrow<nb::dict>(feed) : nb::borrow<nb::dict>(helper("as_dict")(feed))) {
    std::string name;
    if (!nb::try_cast(key, name)) throw UsageError("the name of an input must be a str");
    if (inputs.contains(name)) continue;
    const auto port = std::ranges::find(ports, name, &Port::name);
    if (port == ports.end() && object.is_none()) continue;
    Value value = port != ports.end() ? to_value(object, *port) : Value();
    // ONNX Runtime takes a vector of one element for a scalar, and programs rely on it.
    if (value.is_tensor() && value.tensor().size() == 1 && port->shape && port->shape->empty())
      value = value.tensor().reshaped({});
    inputs.emplace(std::move(name), std::move(value));
  }
  return inputs;
}

OutputBuffers to_buffers(nb::handle arrays) {
  OutputBuffers buffers;
  if (arrays.is_none()) return buffers;
  for (const auto [key, array] : nb::borrow<nb::dict>(arrays)) {
    const auto name = nb::cast<std::string>(key);
    buffers.emplace(name, to_value(array, {.name = name}).tensor());
  }
  return buffers;
}

void bind_values(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def_static("of_bytes", from_bytes)
      .def_static("of_strings", from_strings)
      .def_static("of_items",
                  [](std::vector<Value> items, int dtype) {
                    const DType hint = items.empty() ? static_cast<DType>(dtype) : DType::undefined;
                    return Value::sequence(std::move(items), hint);
                  })
      .def_static("of_map",
                  [](const Value& keys, const Value& values) { return Value::map(keys.tensor(), values.tensor()); });

  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_prop_ro("kind", kind_name)
      .def_ro("optional", &Port::optional)
      .def_prop_ro("dtype", [](const Port& port) { return name_of(port.dtype); })
      .def_prop_ro("onnx_type", [](const Port& port) { return static_cast<int>(port.dtype); })
      .def_prop_ro("onnx_key_type", [](const Port& port) { return static_cast<int>(port.key_dtype); })
      .def_prop_ro("shape", shape_of)
      .def("__repr__", [](const Port& port) {
        return nb::str("Port({!r}, {} of {}, {})")
            .format(port.name, kind_name(port), name_of(port.dtype), shape_of(port));
      });
}

}  // namespace twinrun::python
