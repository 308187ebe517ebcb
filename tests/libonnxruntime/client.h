// These tests know only ONNX Runtime's headers. test_clients.py runs them on the real library and on the stand-in.
#pragma once

#include <gmock/gmock.h>
#include <onnx/defs/parser.h>
#include <onnxruntime_cxx_api.h>

#include <functional>
#include <string>
#include <vector>

using Sizes = std::vector<int64_t>;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

inline constexpr const char* kAffine =
    "(float[N, 2] x, float[2] b) => (float[N, 2] y, float[N, 2] z) <float[2] w = {2, 3}> { z = Mul(x, w) y = Add(z, b) "
    "}";

inline onnx::ModelProto parsed(const std::string& graph) {
  const std::string text = R"(<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]> graph )" + graph;
  onnx::ModelProto model;
  if (const auto status = onnx::OnnxParser::Parse(model, text.c_str()); !status.IsOK())
    throw std::invalid_argument(status.ErrorMessage());
  return model;
}

inline std::vector<const char*> pointers_to(const Strings& names) {
  std::vector<const char*> pointers;
  pointers.reserve(names.size());
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

template <class T = float>
std::vector<T> elements(const auto& value) {
  const T* data = value.template GetTensorData<T>();
  return {data, data + value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

inline OrtErrorCode code_of(const std::function<void()>& call) {
  try {
    call();
    return ORT_OK;
  } catch (const Ort::Exception& error) {
    EXPECT_STRNE(error.what(), "");
    return error.GetOrtErrorCode();
  }
}

template <class... Values>
std::vector<Ort::Value> list(Values&&... values) {
  std::vector<Ort::Value> all;
  (all.push_back(std::forward<Values>(values)), ...);
  return all;
}

class Client : public testing::Test {
 protected:
  Ort::Session open(const onnx::ModelProto& model) {
    const std::string bytes = model.SerializeAsString();
    return {environment, bytes.data(), bytes.size(), options};
  }
  Ort::Session open(const std::string& graph) { return open(parsed(graph)); }

  template <class T = float>
  Ort::Value tensor(const Sizes& shape, const std::vector<T>& values) {
    Ort::Value made = Ort::Value::CreateTensor<T>(allocator, shape.data(), shape.size());
    std::ranges::copy(values, made.GetTensorMutableData<T>());
    return made;
  }

  Ort::Value strings(const Strings& texts) {
    const Sizes shape{std::ssize(texts)};
    Ort::Value made = Ort::Value::CreateTensor(allocator, shape.data(), 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
    made.FillStringTensor(pointers_to(texts).data(), texts.size());
    return made;
  }

  std::vector<Ort::Value> run(Ort::Session& session, const Strings& names, const std::vector<Ort::Value>& inputs,
                              const Strings& outputs) {
    return session.Run(run_options, pointers_to(names).data(), inputs.data(), inputs.size(),
                       pointers_to(outputs).data(), outputs.size());
  }

  std::vector<Ort::Value> affine_inputs() {
    return list(tensor({2, 2}, Floats{1, 2, 3, 4}), tensor({2}, Floats{10, 20}));
  }

  Ort::Env environment{ORT_LOGGING_LEVEL_FATAL};
  Ort::SessionOptions options;
  Ort::RunOptions run_options;
  Ort::AllocatorWithDefaultOptions allocator;
  Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
};
