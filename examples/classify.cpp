// Reads a handwritten digit with the embedded model:
//   build/release/bin/twinrun-classify models/digits/model.onnx
#include <twinrun/twinrun.h>

#include <iostream>
#include <string_view>
#include <vector>

constexpr std::string_view kDrawing =
    "..#####."
    "..+++##."
    ".....#+."
    "..+####."
    "..+##++."
    "...##..."
    "...#+..."
    "..##....";

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: twinrun-classify MODEL\n";
    return 2;
  }
  std::vector<float> ink;
  for (char pixel : kDrawing) ink.push_back(pixel == '#' ? 1.0F : pixel == '+' ? 0.5F : 0.0F);

  try {
    const twinrun::Session session(twinrun::Model::load(argv[1]), {.backend = "cpu"});
    const twinrun::Tensor image = twinrun::Tensor::borrow(twinrun::DType::f32, {1, 1, 8, 8}, ink.data());
    const std::vector<twinrun::Value> outputs = session.run({{"image", image}});

    const int64_t digit = outputs[0].tensor().values<int64_t>()[0];
    std::cout << "digit " << digit << ", with probability " << outputs[1].tensor().values<float>()[digit] << '\n';
  } catch (const twinrun::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
