#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>

#include "client.h"

namespace {

namespace fs = std::filesystem;

class Sessions : public Client {
 protected:
  Sessions() { fs::create_directory(folder); }
  ~Sessions() override { fs::remove_all(folder); }

  fs::path folder = fs::path(testing::TempDir()) / ("client-" + std::to_string(getpid()));
};

TEST_F(Sessions, PortsHaveNamesTypesAndShapes) {
  std::ofstream(folder / "model.onnx") << parsed(kAffine).SerializeAsString();
  const Ort::Session session(environment, (folder / "model.onnx").c_str(), Ort::SessionOptions(nullptr));
  EXPECT_EQ(session.GetInputNames(), (Strings{"x", "b"}));
  EXPECT_EQ(session.GetOutputNames(), (Strings{"y", "z"}));
  const Ort::TypeInfo type = session.GetOutputTypeInfo(0);
  const auto info = type.GetTensorTypeAndShapeInfo();
  EXPECT_EQ(info.GetShape(), (Sizes{-1, 2}));
  EXPECT_THAT(info.GetSymbolicDimensions(), testing::ElementsAre(testing::StrEq("N"), testing::StrEq("")));
  EXPECT_TRUE(info.HasShape());
  EXPECT_EQ(static_cast<const OrtMapTypeInfo*>(type.GetMapTypeInfo()), nullptr);
  EXPECT_EQ(session.GetMemoryInfoForInputs().at(1).GetDeviceType(), OrtMemoryInfoDeviceType_CPU);
  EXPECT_EQ(code_of([&] { session.GetInputNameAllocated(2, allocator); }), ORT_FAIL);
  EXPECT_EQ(code_of([&] { session.GetOutputTypeInfo(2); }), ORT_FAIL);
}

TEST_F(Sessions, MetadataOutlivesItsSession) {
  onnx::ModelProto model = parsed(kAffine);
  model.set_producer_name("maker");
  model.set_domain("field");
  model.set_doc_string("about");
  model.set_model_version(7);
  model.mutable_graph()->set_doc_string("inside");
  onnx::StringStringEntryProto& property = *model.add_metadata_props();
  property.set_key("rate");
  property.set_value("16000");
  const Ort::ModelMetadata metadata = open(model).GetModelMetadata();
  EXPECT_STREQ(metadata.GetProducerNameAllocated(allocator).get(), "maker");
  EXPECT_STREQ(metadata.GetDomainAllocated(allocator).get(), "field");
  EXPECT_STREQ(metadata.GetDescriptionAllocated(allocator).get(), "about");
  EXPECT_STREQ(metadata.GetGraphNameAllocated(allocator).get(), "graph");
  EXPECT_STREQ(metadata.GetGraphDescriptionAllocated(allocator).get(), "inside");
  EXPECT_EQ(metadata.GetVersion(), 7);
  EXPECT_STREQ(metadata.GetCustomMetadataMapKeysAllocated(allocator).at(0).get(), "rate");
  EXPECT_STREQ(metadata.LookupCustomMetadataMapAllocated("rate", allocator).get(), "16000");
  EXPECT_EQ(metadata.LookupCustomMetadataMapAllocated("absent", allocator), nullptr);
  EXPECT_TRUE(open(kAffine).GetModelMetadata().GetCustomMetadataMapKeysAllocated(allocator).empty());
}

TEST_F(Sessions, ABadModelHasItsCode) {
  std::ofstream(folder / "text.onnx") << "this is no model";
  EXPECT_EQ(code_of([&] { Ort::Session(environment, (folder / "absent.onnx").c_str(), options); }), ORT_NO_SUCHFILE);
  EXPECT_EQ(code_of([&] { Ort::Session(environment, (folder / "text.onnx").c_str(), options); }), ORT_INVALID_PROTOBUF);
  EXPECT_EQ(code_of([&] { Ort::Session(environment, "this is no model", 16, options); }), ORT_INVALID_PROTOBUF);
  EXPECT_EQ(code_of([&] { open("(float[1] x) => (float[1] y) { y = Unheard(x) }"); }), ORT_INVALID_GRAPH);
  EXPECT_EQ(code_of([&] { open("(string[1] x) => (string[1] y) { y = Exp(x) }"); }), ORT_INVALID_GRAPH);
  options.SetLoadCancellationFlag(true);
  EXPECT_EQ(code_of([&] { open(kAffine); }), ORT_MODEL_LOAD_CANCELED);
}

TEST_F(Sessions, OptionsKeepTheirEntries) {
  options.AddConfigEntry("my.key", "value").SetIntraOpNumThreads(2).SetInterOpNumThreads(1).DisableCpuMemArena();
  const Ort::SessionOptions clone = options.Clone();
  options.AddConfigEntry("my.key", "other");
  EXPECT_EQ(clone.GetConfigEntry("my.key"), "value");
  EXPECT_FALSE(clone.HasConfigEntry("absent"));
  EXPECT_EQ(code_of([&] { clone.GetConfigEntry("absent"); }), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_of([&] { options.AddConfigEntry("", "value"); }), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_of([&] { options.SetGraphOptimizationLevel(static_cast<GraphOptimizationLevel>(50)); }),
            ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_of([&] { options.AppendExecutionProvider("Unheard"); }), ORT_INVALID_ARGUMENT);
  EXPECT_NE(code_of([&] { options.AppendExecutionProvider_CUDA({}); }), ORT_OK);
  EXPECT_THAT(Ort::GetAvailableProviders(), testing::Contains("CPUExecutionProvider"));

  run_options.SetRunTag("tag").SetRunLogSeverityLevel(4).AddConfigEntry("my.key", "value");
  EXPECT_STREQ(run_options.GetRunTag(), "tag");
  EXPECT_EQ(run_options.GetRunLogSeverityLevel(), 4);
  EXPECT_STREQ(run_options.GetConfigEntry("my.key"), "value");
  EXPECT_EQ(run_options.GetConfigEntry("absent"), nullptr);
}

TEST_F(Sessions, OptionsEditTheModel) {
  Floats weights{5, 7};
  const Sizes shape{2};
  const Ort::Value replacement = Ort::Value::CreateTensor(host, weights.data(), 2, shape.data(), 1);
  options.AddInitializer("w", replacement);
  options.AddFreeDimensionOverrideByName("N", 2);
  EXPECT_EQ(code_of([&] { options.AddInitializer("w", replacement); }), ORT_INVALID_ARGUMENT);
  Ort::Session session = open(kAffine);
  EXPECT_EQ(session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape(), (Sizes{2, 2}));
  EXPECT_EQ(elements(run(session, {"x", "b"}, affine_inputs(), {"z"})[0]), (Floats{5, 14, 15, 28}));
}

TEST_F(Sessions, AStoredInputCanBeReplaced) {
  Ort::Session session = open("(float[1] x, float[1] w) => (float[1] y) <float[1] w = {3}> { y = Mul(x, w) }");
  EXPECT_EQ(session.GetInputNames(), Strings{"x"});
  // The header's own GetOverridableInitializerNames never frees them.
  ASSERT_EQ(session.GetOverridableInitializerCount(), 1);
  EXPECT_STREQ(session.GetOverridableInitializerNameAllocated(0, Ort::AllocatorWithDefaultOptions()).get(), "w");
  EXPECT_EQ(session.GetOverridableInitializerTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape(), Sizes{1});
  EXPECT_EQ(elements(run(session, {"w", "x"}, list(tensor({1}, Floats{5}), tensor({1}, Floats{2})), {"y"})[0]),
            Floats{10});
  EXPECT_EQ(elements(run(session, {"x"}, list(tensor({1}, Floats{2})), {"y"})[0]), Floats{6});
}

TEST_F(Sessions, TheOptimizedFileLoads) {
  const fs::path file = folder / "cached.model";
  options.SetGraphOptimizationLevel(ORT_ENABLE_BASIC).SetOptimizedModelFilePath(file.c_str());
  open(kAffine);
  Ort::Session session(environment, file.c_str(), Ort::SessionOptions());
  EXPECT_EQ(elements(run(session, {"x", "b"}, affine_inputs(), {"y"})[0]), (Floats{12, 26, 16, 32}));
}

TEST_F(Sessions, AProfileNamesNodesAndRuns) {
  options.EnableProfiling((folder / "trace").c_str());
  Ort::Session session = open(kAffine);
  run(session, {"x", "b"}, affine_inputs(), {"y"});
  EXPECT_GT(session.GetProfilingStartTimeNs(), 0);
  const std::string name = session.EndProfilingAllocated(allocator).get();
  EXPECT_THAT(name, testing::StartsWith((folder / "trace_").string()));
  std::ifstream file(name);
  EXPECT_THAT(std::string(std::istreambuf_iterator<char>(file), {}),
              testing::AllOf(testing::HasSubstr("model_run"), testing::HasSubstr("_kernel_time")));
}

TEST_F(Sessions, TheProcessorIsADevice) {
  const Ort::ConstEpDevice device = environment.GetEpDevices().at(0);
  EXPECT_STREQ(device.EpName(), "CPUExecutionProvider");
  EXPECT_EQ(device.Device().Type(), OrtHardwareDeviceType_CPU);
  EXPECT_EQ(device.EpOptions().GetValue("absent"), nullptr);
  Ort::KeyValuePairs pairs;
  pairs.Add("b", "1");
  pairs.Add("a", "2");
  pairs.Add("b", "3");
  pairs.Remove("a");
  EXPECT_THAT(pairs.GetKeyValuePairs(), testing::ElementsAre(testing::Pair("b", "3")));
  options.AppendExecutionProvider_V2(environment, {device}, Ort::KeyValuePairs());
  EXPECT_EQ(open(kAffine).GetInputCount(), 2);
}

TEST_F(Sessions, SomeNullArgumentsAreRefused) {
  EXPECT_NE(code_of([&] { Ort::Session(environment, nullptr, options); }), ORT_OK);
  EXPECT_NE(code_of([&] { options.AddInitializer("w", nullptr); }), ORT_OK);
  EXPECT_FALSE(Ort::Status(Ort::GetApi().SetGlobalIntraOpNumThreads(nullptr, 1)).IsOK());
}

TEST(Environments, TheOtherTablesCanBeRead) {
  EXPECT_NE(Ort::GetApi().GetCompileApi()->CompileModel, nullptr);
  EXPECT_NE(Ort::GetApi().GetModelEditorApi()->CreateGraph, nullptr);
}

TEST(Environments, SessionsShareTheThreadsOfOne) {
  Ort::ThreadingOptions threading;
  threading.SetGlobalIntraOpNumThreads(2).SetGlobalInterOpNumThreads(1);
  Ort::Env environment(threading, ORT_LOGGING_LEVEL_FATAL);
  EXPECT_EQ(static_cast<OrtEnv*>(Ort::Env()), static_cast<OrtEnv*>(environment));
  Ort::SessionOptions options;
  options.DisablePerSessionThreads();
  const std::string bytes = parsed(kAffine).SerializeAsString();
  EXPECT_EQ(Ort::Session(environment, bytes.data(), bytes.size(), options).GetInputCount(), 2);
}

TEST(Environments, EveryVersionUpToTheHeadersIsServed) {
  for (uint32_t version = 1; version <= ORT_API_VERSION; ++version)
    EXPECT_NE(OrtGetApiBase()->GetApi(version), nullptr);
  EXPECT_EQ(OrtGetApiBase()->GetApi(1000), nullptr);
  const Ort::Status status("reason", ORT_EP_FAIL);
  EXPECT_EQ(status.GetErrorMessage(), "reason");
  EXPECT_EQ(status.GetErrorCode(), ORT_EP_FAIL);
  RecordProperty("library", Ort::GetBuildInfoString());
}

}  // namespace
