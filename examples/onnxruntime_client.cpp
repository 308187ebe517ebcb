// Runs the embedded model through ONNX Runtime's interface. It knows nothing of Twinrun: see docs/libonnxruntime.md.
#include <onnxruntime_cxx_api.h>

#include <array>
#include <iostream>

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: onnxruntime_client MODEL\n";
    return 2;
  }
  const Ort::Env environment;
  Ort::Session session(environment, arguments[1], Ort::SessionOptions());
  std::array<float, 64> pixels{};
  const std::array<int64_t, 4> shape{1, 1, 8, 8};
  const Ort::Value image = Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                                                    pixels.data(), pixels.size(), shape.data(), shape.size());
  const char *input = "image", *output = "digit";
  const std::vector<Ort::Value> results = session.Run(Ort::RunOptions(), &input, &image, 1, &output, 1);
  std::cout << *results[0].GetTensorData<int64_t>() << '\n';
}
