#include <cstdlib>
#include <cstring>

#include "client.h"

namespace {

using Values = Client;

struct CountingAllocator : OrtAllocator {
  CountingAllocator() : OrtAllocator{} {
    version = ORT_API_VERSION;
    Alloc = [](OrtAllocator* self, size_t bytes) {
      ++static_cast<CountingAllocator*>(self)->live;
      return std::malloc(bytes);
    };
    Free = [](OrtAllocator* self, void* memory) {
      --static_cast<CountingAllocator*>(self)->live;
      std::free(memory);
    };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const CountingAllocator*>(self)->memory;
    };
  }

  int live = 0;
  Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
};

TEST_F(Values, ATensorLiesInTheCallersMemory) {
  Floats data{1, 2, 3, 4, 5, 6};
  const Sizes shape{2, 3};
  Ort::Value value = Ort::Value::CreateTensor(host, data.data(), data.size(), shape.data(), 2);
  EXPECT_EQ(value.GetTensorRawData(), data.data());
  EXPECT_TRUE(value.IsTensor() && value.HasValue() && !value.IsSparseTensor());
  EXPECT_EQ(value.GetTensorSizeInBytes(), 24);
  EXPECT_EQ(value.At<float>({1, 1}), 5);
  EXPECT_EQ(value.GetTypeInfo().GetTensorTypeAndShapeInfo().GetShape(), shape);
  EXPECT_EQ(value.GetTensorMemoryInfo().GetAllocatorName(), "Cpu");
  EXPECT_EQ(code_of([&] { value.At<float>({2, 0}); }), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_of([&] { value.At<float>({0}); }), ORT_INVALID_ARGUMENT);
}

TEST_F(Values, ATensorThatCannotBeIsRefused) {
  Floats data(6);
  const auto borrow = [&](const Sizes& shape, ONNXTensorElementDataType type) {
    return code_of([&] { Ort::Value::CreateTensor(host, data.data(), 24, shape.data(), shape.size(), type); });
  };
  EXPECT_EQ(borrow({7}, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(borrow({-1}, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT), ORT_INVALID_ARGUMENT);
  EXPECT_NE(borrow({1LL << 40, 1LL << 40}, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT), ORT_OK);
  EXPECT_NE(borrow({1}, ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED), ORT_OK);
  EXPECT_EQ(borrow({0, 9}, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT), ORT_OK);
}

TEST_F(Values, EveryElementTypeHasItsSize) {
  const std::vector<size_t> bytes_of_four{0, 16, 4, 4, 8, 8, 16, 32, 0, 4, 8, 32, 16, 32, 0, 0, 8, 4, 4, 4, 4, 2, 2, 2};
  const Sizes shape{4};
  for (size_t number = 0; number < bytes_of_four.size(); ++number) {
    if (bytes_of_four[number] == 0) continue;
    const auto type = static_cast<ONNXTensorElementDataType>(number);
    const Ort::Value value = Ort::Value::CreateTensor(allocator, shape.data(), 1, type);
    EXPECT_EQ(value.GetTensorTypeAndShapeInfo().GetElementType(), type);
    EXPECT_EQ(value.GetTensorSizeInBytes(), bytes_of_four[number]) << number;
  }
}

TEST_F(Values, TheCallersAllocatorGetsItsMemoryBack) {
  CountingAllocator counting;
  const Sizes shape{3};
  {
    const Ort::Value made = Ort::Value::CreateTensor<float>(&counting, shape.data(), 1);
    const Ort::Value adopted = Ort::Value::CreateTensor(&counting, counting.Alloc(&counting, 12), 12, shape.data(), 1,
                                                        ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    const Ort::AllocatedStringPtr name = open(kAffine).GetInputNameAllocated(1, &counting);
    EXPECT_STREQ(name.get(), "b");
    EXPECT_EQ(counting.live, 3);
  }
  EXPECT_EQ(counting.live, 0);
}

TEST_F(Values, MemoryIsDescribed) {
  EXPECT_EQ(host.GetAllocatorType(), OrtArenaAllocator);
  EXPECT_EQ(host.GetDeviceType(), OrtMemoryInfoDeviceType_CPU);
  EXPECT_EQ(host.GetMemoryType(), OrtMemTypeDefault);
  EXPECT_EQ(host.GetDeviceId(), 0);
  EXPECT_TRUE(host == Ort::MemoryInfo("Cpu", OrtArenaAllocator, 0, OrtMemTypeDefault));
  const Ort::MemoryInfo card("Cuda", OrtArenaAllocator, 1, OrtMemTypeDefault);
  EXPECT_FALSE(host == card);
  EXPECT_EQ(card.GetDeviceType(), OrtMemoryInfoDeviceType_GPU);

  const Ort::Session session = open(kAffine);
  Ort::Allocator own(session, host);
  Ort::MemoryAllocation block = own.GetAllocation(100);
  std::memset(block.get(), 1, 100);
  EXPECT_EQ(own.GetInfo().GetAllocatorName(), "Cpu");
  EXPECT_EQ(code_of([&] { Ort::Allocator(session, card); }), ORT_INVALID_ARGUMENT);
}

TEST_F(Values, StringsGoInAndOut) {
  Ort::Session session = open("(string[N] s) => (string[N] t) { t = StringConcat(s, s) }");
  Ort::Value given = strings({"é", "", "x"});
  given.FillStringTensorElement("ab", 2);
  std::memcpy(given.GetResizedStringTensorElementBuffer(1, 2), "\0z", 2);
  const Ort::Value result = std::move(run(session, {"s"}, list(std::move(given)), {"t"})[0]);
  EXPECT_EQ(result.GetStringTensorElement(1), std::string("\0z\0z", 4));
  std::string joined(result.GetStringTensorDataLength(), ' ');
  std::vector<size_t> offsets(3);
  result.GetStringTensorContent(joined.data(), joined.size(), offsets.data(), 3);
  EXPECT_EQ(joined, std::string("éé\0z\0zabab", 12));
  EXPECT_THAT(offsets, testing::ElementsAre(0, 4, 8));

  EXPECT_EQ(code_of([&] { result.GetStringTensorContent(joined.data(), 11, offsets.data(), 3); }), ORT_FAIL);
  EXPECT_EQ(code_of([&] { result.GetStringTensorContent(joined.data(), 12, offsets.data(), 2); }), ORT_FAIL);
  EXPECT_EQ(code_of([&] { result.GetStringTensorElement(3, 0, joined.data()); }), ORT_FAIL);
  EXPECT_EQ(code_of([&] { result.GetStringTensorElement(3); }), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_of([&] { result.GetTensorSizeInBytes(); }), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_of([&] { strings({"a"}).FillStringTensor(pointers_to({"a", "b"}).data(), 2); }), ORT_INVALID_ARGUMENT);
  EXPECT_NE(code_of([&] { tensor({1}, Floats{1}).GetStringTensorDataLength(); }), ORT_OK);
}

TEST_F(Values, ASequenceOutlivesItsParts) {
  Ort::Session session = open("(seq(float[N]) q, float[N] x) => (seq(float[N]) r) { r = SequenceInsert(q, x) }");
  Ort::Value sequence = Ort::Value::CreateSequence(list(tensor({1}, Floats{1}), tensor({2}, Floats{2, 3})));
  const Ort::Value result =
      std::move(run(session, {"q", "x"}, list(std::move(sequence), tensor({1}, Floats{4})), {"r"})[0]);
  EXPECT_EQ(result.GetTypeInfo().GetONNXType(), ONNX_TYPE_SEQUENCE);
  EXPECT_EQ(result.GetCount(), 3);
  EXPECT_EQ(elements(result.GetValue(1, allocator)), (Floats{2, 3}));
  EXPECT_EQ(session.GetOutputTypeInfo(0)
                .GetSequenceTypeInfo()
                .GetSequenceElementType()
                .GetTensorTypeAndShapeInfo()
                .GetElementType(),
            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  EXPECT_EQ(code_of([&] { result.GetValue(3, allocator); }), ORT_FAIL);
  EXPECT_EQ(code_of([&] { tensor({1}, Floats{1}).GetCount(); }), ORT_FAIL);
  EXPECT_NE(code_of([&] { result.GetTensorTypeAndShapeInfo(); }), ORT_OK);
  EXPECT_NE(code_of([&] { Ort::Value::CreateSequence(list(tensor({1}, Floats{1}), tensor({1}, Sizes{1}))); }), ORT_OK);
}

TEST_F(Values, ASequenceSharesItsTensors) {
  std::vector<Ort::Value> parts = list(tensor({1}, Floats{1}));
  const Ort::Value sequence = Ort::Value::CreateSequence(parts);
  parts[0].At<float>({0}) = 7;
  EXPECT_EQ(elements(sequence.GetValue(0, allocator)), Floats{7});
}

TEST_F(Values, AMapIsSortedByItsKeys) {
  Ort::Session session = open(R"((map(string, float) m) => (float[1, 3] y) {
      y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(m) })");
  Ort::Value map = Ort::Value::CreateMap(strings({"c", "a"}), tensor({2}, Floats{3, 1}));
  EXPECT_EQ(map.GetCount(), 2);
  EXPECT_EQ(map.GetValue(0, allocator).GetStringTensorElement(0), "a");
  EXPECT_EQ(elements(map.GetValue(1, allocator)), (Floats{1, 3}));
  EXPECT_EQ(code_of([&] { map.GetValue(2, allocator); }), ORT_FAIL);
  EXPECT_EQ(code_of([&] { Ort::Value::CreateMap(strings({"a"}), tensor({2}, Floats{1, 2})); }), ORT_FAIL);
  EXPECT_EQ(elements(run(session, {"m"}, list(std::move(map)), {"y"})[0]), (Floats{1, 0, 3}));
}

TEST_F(Values, AClassifierGivesASequenceOfMaps) {
  Ort::Session session = open(R"((float[N, 2] x) => (seq(map(int64, float)) p) {
      p = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 5]>(x) })");
  const Ort::TypeInfo item = session.GetOutputTypeInfo(0).GetSequenceTypeInfo().GetSequenceElementType();
  EXPECT_EQ(item.GetMapTypeInfo().GetMapKeyType(), ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
  EXPECT_EQ(item.GetMapTypeInfo().GetMapValueType().GetTensorTypeAndShapeInfo().GetElementType(),
            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  const Ort::Value second =
      run(session, {"x"}, list(tensor({2, 2}, Floats{1, 2, 3, 4})), {"p"})[0].GetValue(1, allocator);
  EXPECT_EQ(elements<int64_t>(second.GetValue(0, allocator)), (Sizes{5, 7}));
  EXPECT_EQ(elements(second.GetValue(1, allocator)), (Floats{4, 3}));
}

TEST_F(Values, AnOptionalMayBeLeftOut) {
  Ort::Session session = open(
      "(optional(float[1]) o) => (bool has, optional(float[1]) same) { has = OptionalHasElement(o) same = Identity(o) "
      "}");
  EXPECT_EQ(session.GetInputTypeInfo(0).GetOptionalTypeInfo().GetOptionalElementType().GetONNXType(), ONNX_TYPE_TENSOR);
  const std::vector<Ort::Value> without = run(session, {}, {}, {"has", "same"});
  EXPECT_FALSE(*without[0].GetTensorData<bool>() || without[1].HasValue());
  EXPECT_EQ(elements(run(session, {"o"}, list(tensor({1}, Floats{2})), {"same"})[0]), Floats{2});
}

}  // namespace
