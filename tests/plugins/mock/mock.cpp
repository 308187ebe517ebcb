// A backend for Neg and Add with a device of its own, which logs its copies and fails on request.
// The device holds each byte inverted, and fills a download only when it is waited for, so any shortcut gives garbage.
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <twinrun/plugin.hpp>
#include <utility>

namespace {

using namespace twinrun::plugin;
using Bytes = std::vector<unsigned char>;

void invert(const void* from, void* to, size_t size) {
  std::transform(static_cast<const unsigned char*>(from), static_cast<const unsigned char*>(from) + size,
                 static_cast<unsigned char*>(to), std::bit_not());
}

std::vector<float> floats_of(const TensorView& tensor) {
  std::vector<float> values(tensor.size());
  if (!values.empty()) invert(static_cast<Bytes*>(tensor.data)->data(), values.data(), tensor.byte_size());
  return values;
}

class Backend {
 public:
  explicit Backend(Settings options) : options_(std::move(options)) { require(options_["fail"] != "open", "no power"); }

  Backend& device() { return *this; }
  static void* allocate(size_t size) { return new Bytes(size); }
  static void release(void* buffer) { delete static_cast<Bytes*>(buffer); }
  void write(void* buffer, const void* from, size_t size) {
    log("write");
    invert(from, static_cast<Bytes*>(buffer)->data(), size);
  }
  void read(void* buffer, void* to, size_t /*size*/) {
    log("read");
    downloads_.emplace_back(*static_cast<Bytes*>(buffer), to);
  }
  void wait() {
    log("wait");
    for (const auto& [bytes, to] : std::exchange(downloads_, {})) invert(bytes.data(), to, bytes.size());
  }
  static void start_timer() {}
  static double stop_timer() { return 1000; }

  Offer offer(const GraphView& graph) {
    require(graph.node().op() == "Neg" || graph.node().op() == "Add", "it only negates and adds");
    if (std::getenv("MOCK_FUSES") != nullptr) return {"mock.sum", TWINRUN_AS_ELEMENTWISE};
    return {"mock.sum", options_["grouping"] == "partitions" ? TWINRUN_IN_PARTITIONS : TWINRUN_ALONE};
  }

  Kernel compile(const GraphView& /*graph*/) {
    require(options_["fail"] != "compile", "the compiler is down");
    return [this](const Call& call) {
      require(options_["fail"] != "run", "the fan has stopped");
      if (options_["fail"] == "crash") std::raise(SIGFPE);
      log("run" + std::to_string(call.node_count()));
      std::map<int32_t, std::vector<float>> made;
      for (size_t i = 0; i < call.node_count(); ++i) {
        const NodeView node = call.node(i);
        const auto input = [&](size_t index) {
          const auto found = made.find(node.raw().inputs[index]);
          return found != made.end() ? found->second : floats_of(node.input(index));
        };
        std::vector<float> y = input(0);
        if (node.op() == "Add") std::ranges::transform(y, input(1), y.begin(), std::plus());
        if (node.op() == "Neg" && options_["wrong"] != node.raw().name)
          std::ranges::transform(y, y.begin(), std::negate());
        made[node.raw().outputs[0]] = y;
      }
      for (const int32_t output : call.outputs())
        invert(made[output].data(), static_cast<Bytes*>(call.value(output).data)->data(),
               call.value(output).byte_size());
    };
  }

 private:
  void log(const std::string& event) { std::ofstream(options_["log"], std::ios::app) << event << ' '; }

  Settings options_;
  std::vector<std::pair<Bytes, void*>> downloads_;
};

}  // namespace

const TwinrunPlugin* twinrun_plugin() {
  static TwinrunPlugin plugin = make_plugin<Backend>("mock", "a device for tests");
  plugin.device = make_device<Backend>();
  plugin.takes_fused_plan = std::getenv("MOCK_FUSES") != nullptr ? 1 : 0;
  if (const char* abi = std::getenv("MOCK_ABI")) plugin.abi = std::stoi(abi);
  return &plugin;
}
