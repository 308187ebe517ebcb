// The extension twinrun._core. It uses the public API alone; what Python says better is in ../twinrun.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <twinrun/twinrun.h>

namespace twinrun::python {

namespace nb = nanobind;

/// Shares the memory of an array that is dense, aligned and in the machine's byte order.
Value to_value(nb::handle object, const Port& port);
/// An array shares the tensor's memory.
nb::object to_python(const Value& value);
/// Nothing for a type that NumPy lacks.
std::optional<nb::dlpack::dtype> numpy_dtype(DType dtype);
/// Adds what `inputs` lacks. A name that is not among `ports` is left for Twinrun to refuse.
Inputs to_inputs(nb::handle feed, const std::vector<Port>& ports, Inputs inputs = {});

/// By the outputs' names; or None. What `to_value` has to copy is not written back.
OutputBuffers to_buffers(nb::handle arrays);

using Names = std::optional<std::vector<std::string>>;
/// Of the outputs with these names; of all, if none are given.
std::vector<size_t> positions_of(const Names& names, const std::vector<Port>& outputs);
nb::list to_python(const std::vector<Value>& outputs, const std::vector<size_t>& positions);

void bind_values(nb::module_& module);
void bind_sessions(nb::module_& module);
void bind_tools(nb::module_& module);
void bind_builder(nb::module_& module);

}  // namespace twinrun::python
