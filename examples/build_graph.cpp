// Builds a small network in code, runs it, and saves it as ONNX.
#include <twinrun/twinrun.h>

#include <iostream>

int main(int argc, char** argv) try {
  using namespace twinrun;
  const Tensor w = Tensor::of<float>({2, 3}, {1, -1, 2, 0, 1, -3});
  const Tensor b = Tensor::of<float>({3}, {0.5, 0, 1});

  GraphBuilder graph;
  const Expr x = graph.input("x", {"batch", 2});
  const Expr probabilities = softmax(relu(matmul(x, w) + b) / 2);
  const std::vector<Expr> best = graph.op_outputs("TopK", 2, {probabilities, Shape{1}}, {{"axis", 1}});

  const Tensor classes = evaluate(best[1], {{"x", Tensor::of<float>({2, 2}, {1, 0, -1, 2})}});
  for (const int64_t index : classes.values<int64_t>()) std::cout << index << '\n';

  if (argc > 1) save(graph.build({{"probabilities", probabilities}, {"class", best[1]}}), argv[1]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
