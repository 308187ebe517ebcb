// A whole backend: three standard operators in float32, and an operator of its own. docs/backends.md explains it.
#include <cmath>
#include <twinrun/plugin.hpp>

namespace {

using namespace twinrun::plugin;

// com.example::Root(x) is the root of the size of each element, of the degree that an attribute gives.
void root_shape(const Call& call) {
  const TensorView x = call.node().input(0);
  require(x.dtype == TWINRUN_FLOAT32, "Root takes float32");
  call.make_output(call.outputs()[0], x.dtype, x.sizes());
}

// Every backend is checked against this, so it is as plain and as exact as can be.
void root_reference(const Call& call) {
  const NodeView node = call.node();
  const double degree = node.float_attr("degree", 2);
  std::ranges::transform(node.input(0).elements<float>(), node.output().elements<float>().begin(),
                         [&](double x) { return static_cast<float>(std::pow(std::abs(x), 1 / degree)); });
}

constexpr TwinrunOperator kRoot{.domain = "com.example",
                                .name = "Root",
                                .since_opset = 1,
                                .least_inputs = 1,
                                .most_inputs = 1,
                                .outputs = 1,
                                .attributes = "degree",
                                .shape = entry<root_shape>,
                                .reference = entry<root_reference>};

class Backend {
 public:
  explicit Backend(const Settings& options) { require(options.empty(), "it has no options"); }

  // Whatever is refused here goes to the next backend, and `twinrun inspect --plan` shows the reason.
  static Offer offer(const GraphView& graph) {
    const NodeView node = graph.node();
    const std::string op = node.op();
    require(op == "Relu" || op == "Add" || op == "com.example::Root", "no kernel");
    require(node.input(0).dtype == TWINRUN_FLOAT32, "only float32");
    if (op == "Add") {
      // A size that is not known before a run is -1.
      const Sizes sizes = node.input(0).sizes();
      const bool are_known = node.input(0).rank >= 0 && std::ranges::count(sizes, -1) == 0;
      require(are_known && node.input(1).rank >= 0 && node.input(1).sizes() == sizes, "it does not broadcast");
    }
    require(op != "com.example::Root" || node.float_attr("degree", 2) == 2, "only square roots");
    return {.kernel = "loop.example"};
  }

  // The kernel serves every shape, and may be run by several threads at once.
  static Kernel compile(const GraphView& graph) {
    const std::string op = graph.node().op();
    if (op == "Relu") return unary([](float x) { return x < 0 ? 0 : x; });
    if (op != "Add") return unary([](float x) { return std::sqrt(std::abs(x)); });
    return [](const Call& call) {
      const NodeView node = call.node();
      std::ranges::transform(node.input(0).elements<float>(), node.input(1).elements<float>(),
                             node.output().elements<float>().begin(), std::plus());
    };
  }

 private:
  template <class Function>
  static Kernel unary(Function function) {
    return [function](const Call& call) {
      const NodeView node = call.node();
      std::ranges::transform(node.input(0).elements<float>(), node.output().elements<float>().begin(), function);
    };
  }
};

}  // namespace

const TwinrunPlugin* twinrun_plugin() {
  static const TwinrunPlugin plugin = [] {
    TwinrunPlugin made = make_plugin<Backend>("example", "plain loops, to start from");
    made.operators = &kRoot;
    made.operator_count = 1;
    return made;
  }();
  return &plugin;
}
