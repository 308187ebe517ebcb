// twinrun-libfuzzer TARGET [LIBFUZZER_ARGS...]. A target may refuse with an Error; anything else is a finding.
#include <cstdio>
#include <map>

#include "serializer/model_format.h"
#include "serializer/npy.h"
#include "serializer/npz.h"
#include "serializer/settings_file.h"
#include "twinrun/twinrun.h"

extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*target)(const uint8_t*, size_t));

namespace twinrun {
namespace {

Model load(std::string_view bytes) { return Model::load_from_memory(std::as_bytes(std::span(bytes))); }

void load_onnx(std::string_view bytes) {
  if (format_to_read(bytes) != ModelFormat::ngraph) load(bytes);
}

void load_ngraph(std::string_view bytes) {
  if (format_to_read(bytes) == ModelFormat::ngraph) load(bytes);
}

void read_array(std::string_view bytes) {
  if (!bytes.starts_with("PK")) return void(parse_npy(bytes));
  for (const std::string& name : names_in_npz(bytes)) parse_npz(bytes, name);
}

void read_settings(std::string_view bytes) { parse_settings(bytes); }

void load_and_run(std::string_view bytes) {
  const Model model = load(bytes);
  const Inputs inputs = generate_inputs(model);
  for (const char* backend : {"cpu", "interpreter"}) Session(model, {.backend = backend, .threads = 1}).run(inputs);
}

void (*chosen)(std::string_view) = nullptr;

int try_bytes(const uint8_t* data, size_t size) {
  // Low, since a step of a kernel runs to its end, and is a hundred times slower here.
  const Limits limits{.max_memory = size_t{1} << 20, .timeout = 1};
  const LimitScope scope(limits);
  try {
    chosen({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}

}  // namespace
}  // namespace twinrun

int main(int argc, char** argv) {
  using namespace twinrun;
  const std::map<std::string_view, void (*)(std::string_view)> targets{{"onnx", load_onnx},
                                                                       {"ngraph", load_ngraph},
                                                                       {"npy", read_array},
                                                                       {"settings", read_settings},
                                                                       {"run", load_and_run}};
  if (argc < 2 || !targets.contains(argv[1])) {
    std::fputs("usage: twinrun-libfuzzer onnx|ngraph|npy|settings|run [LIBFUZZER_ARGS...]\n", stderr);
    return 2;
  }
  chosen = targets.at(argv[1]);
  argv[1] = argv[0];
  --argc;
  ++argv;
  return LLVMFuzzerRunDriver(&argc, &argv, try_bytes);
}
