#include "libonnxruntime/api/table.h"

#include <algorithm>
#include <cstdio>
#include <type_traits>
#include <utility>

#include "libonnxruntime/api/execution.h"
#include "libonnxruntime/api/status.h"

namespace twinrun::c_api {
namespace {

/// As `twinrun.onnxruntime.__version__`.
constexpr const char* kVersion = "1.32.0";
constexpr uint32_t kNewestApi = 32;

OrtStatus* refusal(const char* function) noexcept {
  std::array<char, 200> text{};
  std::snprintf(text.data(), text.size(), "Twinrun's libonnxruntime does not serve %s", function);
  return make_status(ORT_NOT_IMPLEMENTED, text.data());
}

template <size_t Size>
struct Name {
  consteval Name(const char (&name)[Size]) { std::copy_n(name, Size, text.begin()); }  // NOLINT(*-avoid-c-arrays)
  std::array<char, Size> text{};
};

/// A function that returns no status gives null, zero or nothing.
template <Name Function, class Result, class... Arguments>
Result refuse(Arguments... /*arguments*/) noexcept {
  if constexpr (std::is_same_v<Result, OrtStatus*>) {
    return refusal(Function.text.data());
  } else {
    return Result();
  }
}

template <Name Function, class Result, class... Arguments, bool IsNoexcept>
void set_refusal(Result (*&slot)(Arguments...) noexcept(IsNoexcept)) {
  slot = refuse<Function, Result, Arguments...>;
}

template <size_t Index>
OrtStatus* refuse_later() noexcept {
  constexpr size_t kFirst = (sizeof(Table) - sizeof(Table::later)) / sizeof(void*);
  std::array<char, 40> name{};
  std::snprintf(name.data(), name.size(), "the function in slot %zu", kFirst + Index);
  return refusal(name.data());
}

/// For a function that gives another table. C#'s binding reads one of those as it starts.
template <Name Function, class Other, bool IsNoexcept>
void set_table_of_refusals(const Other* (*&slot)() noexcept(IsNoexcept)) {
  slot = []() noexcept {
    static constexpr auto kRefusals = [] {
      std::array<Table::Unserved, 256> table{};
      table.fill(refuse<Function, OrtStatus*>);
      return table;
    }();
    return reinterpret_cast<const Other*>(kRefusals.data());
  };
}

void refuse_all(Table& api) {
#define TWINRUN_REFUSE(name) set_refusal<#name>(api.name);
#include "onnxruntime_functions.def"
  TWINRUN_REFUSE(KernelInfoGetAttributeArray_string)
  TWINRUN_REFUSE(SetPerSessionThreadPoolCallbacks)
  TWINRUN_REFUSE(SessionReleaseCapturedGraph)
  TWINRUN_REFUSE(GetExperimentalFunction)
  TWINRUN_REFUSE(KernelContext_GetSyncStream)
  TWINRUN_REFUSE(SessionOptionsSetWeightlessSourceModelBuffer)
  TWINRUN_REFUSE(KernelContext_GetPreallocatedOutput)
#undef TWINRUN_REFUSE
  set_table_of_refusals<"OrtCompileApi">(api.GetCompileApi);
  set_table_of_refusals<"OrtModelEditorApi">(api.GetModelEditorApi);
  set_table_of_refusals<"OrtEpApi">(api.GetEpApi);
  set_table_of_refusals<"OrtInteropApi">(api.GetInteropApi);
  [&]<size_t... Indices>(std::index_sequence<Indices...>) {
    api.later = {refuse_later<Indices>...};
  }(std::make_index_sequence<std::tuple_size_v<decltype(api.later)>>());
}

Table make_table() {
  Table api{};
  refuse_all(api);
  for (const auto fill : {serve_statuses, serve_environments, serve_providers, serve_memory, serve_types, serve_tensors,
                          serve_strings, serve_containers, serve_options, serve_sessions, serve_metadata, serve_runs})
    fill(api);
  api.GetBuildInfoString = [] { return "Twinrun " TWINRUN_VERSION ", in the place of ONNX Runtime"; };
  return api;
}

const OrtApi* get_api(uint32_t version) noexcept {
  static const Table table = make_table();
  if (version >= 1 && version <= kNewestApi) return &table;
  std::fprintf(stderr,
               "twinrun: the program asks for version %u of ONNX Runtime's interface; the newest served is %u\n",
               version, kNewestApi);
  return nullptr;
}

}  // namespace

/// libonnxruntime/entry.cpp looks this up.
extern "C" [[gnu::visibility("default")]] const OrtApiBase* twinrun_onnxruntime_api() noexcept {
  static constexpr OrtApiBase kBase{get_api, []() noexcept { return kVersion; }};
  tell_exec_of_loading();
  return &kBase;
}

}  // namespace twinrun::c_api
